// The runner's kernels for those of Arm Compute Library's NEON functions that a gv_layer describes.
#include "common.h"

#include "arm_compute/runtime/NEON/functions/NECopy.h"
#include "arm_compute/runtime/NEON/functions/NEDepthwiseConvolutionLayer.h"
#include "arm_compute/runtime/NEON/functions/NEDirectConvolutionLayer.h"
#include "arm_compute/runtime/NEON/functions/NEFullyConnectedLayer.h"
#include "arm_compute/runtime/NEON/functions/NEGEMMConvolutionLayer.h"
#include "arm_compute/runtime/NEON/functions/NESpaceToDepthLayer.h"
#include "arm_compute/runtime/NEON/functions/NEWinogradConvolutionLayer.h"

namespace {

struct Layer {
    Tensor input, weights, bias, output;
    std::unique_ptr<IFunction> function;
};
std::unique_ptr<Layer> current;

bool is_quantised(const gv_layer &l) { return l.type >= GV_QASYMM8; }

// ACL lists the fastest axis first.
TensorShape image_shape(const gv_layer &l, size_t count, size_t height, size_t width, size_t channels) {
    if (l.layer == GV_FULLY_CONNECTED) return TensorShape(channels, count);
    return l.nchw ? TensorShape(width, height, channels, count) : TensorShape(channels, width, height, count);
}

void describe(Tensor &tensor, const gv_layer &l, const TensorShape &shape, DataType type, const QuantizationInfo &scales) {
    TensorInfo info(shape, 1, type, is_quantised(l) ? scales : QuantizationInfo());
    info.set_data_layout(l.nchw || l.layer == GV_FULLY_CONNECTED ? DataLayout::NCHW : DataLayout::NHWC);
    tensor.allocator()->init(info);
}

void describe_tensors(Layer &layer, const gv_job &job) {
    const gv_layer &l = job.layer;
    QuantizationInfo input_scale(l.scale, l.offset), output_scale(l.output_scale, l.output_offset);
    describe(layer.input, l, image_shape(l, l.batch, l.height, l.width, l.channels), data_types[l.type], input_scale);
    describe(layer.output, l, image_shape(l, l.batch, l.out_height, l.out_width, l.out_channels), data_types[l.type],
             job.weights ? output_scale : input_scale);
    if (!job.weights) return;
    std::vector<float> scales(job.weights_scale, job.weights_scale + l.out_channels);
    bool per_channel = is_quantised(l) && (l.weights_type != l.type || scales != std::vector<float>(scales.size(), scales[0]));
    bool depthwise = l.layer == GV_DEPTHWISE;
    describe(layer.weights, l,
             image_shape(l, depthwise ? 1 : l.out_channels, l.weights_height, l.weights_width, depthwise ? l.out_channels : l.channels),
             per_channel ? DataType::QSYMM8_PER_CHANNEL : data_types[l.weights_type],
             per_channel ? QuantizationInfo(scales) : QuantizationInfo(scales[0], l.weights_offset));
    describe(layer.bias, l, TensorShape(l.out_channels), is_quantised(l) ? DataType::S32 : data_types[l.type], {});
}

std::unique_ptr<IFunction> function_for(Layer &layer, const gv_layer &l) {
    using Activation = ActivationLayerInfo::ActivationFunction;
    ActivationLayerInfo activation;
    if (l.activation == GV_RELU) activation = ActivationLayerInfo(Activation::RELU);
    if (l.activation == GV_RELU6) activation = ActivationLayerInfo(Activation::BOUNDED_RELU, 6);
    PadStrideInfo window(l.stride_x, l.stride_y, l.padding_left, l.padding_right, l.padding_top, l.padding_bottom,
                         DimensionRoundingType::FLOOR);
    Size2D dilation(l.dilation_x, l.dilation_y);
    Tensor *input = &layer.input, *weights = &layer.weights, *output = &layer.output;
    Tensor *bias = l.has_bias ? &layer.bias : nullptr;

    if (l.layer == GV_DEBUG) return configured<NECopy>(input, output);
    if (l.layer == GV_SPACE_TO_DEPTH) return configured<NESpaceToDepthLayer>(input, output, l.stride_x);
    if (l.layer == GV_FULLY_CONNECTED) {
        FullyConnectedLayerInfo settings;
        settings.activation_info = activation;
        return configured<NEFullyConnectedLayer>(input, weights, bias, output, settings);
    }
    if (l.layer == GV_DEPTHWISE)
        return configured<NEDepthwiseConvolutionLayer>(input, weights, bias, output, window,
                                                      l.out_channels / l.channels, activation, dilation);
    if (l.method == GV_GEMM)
        return configured<NEGEMMConvolutionLayer>(input, weights, bias, output, window, WeightsInfo(), dilation, activation);
    if (l.dilation_x != 1 || l.dilation_y != 1) throw std::runtime_error("this method takes no dilation");
    if (l.method == GV_DIRECT) return configured<NEDirectConvolutionLayer>(input, weights, bias, output, window, activation);
    const bool fast_math = true;  // without it, the larger Winograd tiles are refused
    return configured<NEWinogradConvolutionLayer>(input, weights, bias, output, window, activation, fast_math);
}

}  // namespace

extern "C" const char *acl_prepare(const gv_argument *arguments) {
    const gv_job job = job_of(arguments);
    current = std::make_unique<Layer>();
    NEScheduler::get().set_num_threads(job.layer.threads);
    try {
        describe_tensors(*current, job);
        current->function = function_for(*current, job.layer);
    } catch (const std::exception &error) {
        return refusal(error);
    }
    // Only now: `configure` decides how the rows are padded.
    current->input.allocator()->allocate();
    current->output.allocator()->allocate();
    for (auto constant : {std::make_pair(&current->weights, job.weights), std::make_pair(&current->bias, job.bias)})
        if (constant.second) {
            constant.first->allocator()->allocate();
            copy_in(*constant.first, constant.second);
        }
    return nullptr;
}

extern "C" const char *acl_upload(const gv_argument *arguments) {
    const gv_job job = job_of(arguments);
    copy_in(current->input, job.input);
    copy_in(current->output, job.output);  // the poison
    current->function->prepare();
    return nullptr;
}

extern "C" const char *acl_run(const gv_argument *) {
    current->function->run();
    return nullptr;
}

extern "C" const char *acl_download(const gv_argument *arguments) {
    copy_out(current->output, job_of(arguments).output);
    return nullptr;
}
