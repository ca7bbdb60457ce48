// The runner's kernels for Arm Compute Library's NEON functions.
#include "job.h"

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "arm_compute/runtime/NEON/NEScheduler.h"
#include "arm_compute/runtime/NEON/functions/NECopy.h"
#include "arm_compute/runtime/NEON/functions/NEDepthwiseConvolutionLayer.h"
#include "arm_compute/runtime/NEON/functions/NEDirectConvolutionLayer.h"
#include "arm_compute/runtime/NEON/functions/NEFullyConnectedLayer.h"
#include "arm_compute/runtime/NEON/functions/NEGEMMConvolutionLayer.h"
#include "arm_compute/runtime/NEON/functions/NESpaceToDepthLayer.h"
#include "arm_compute/runtime/NEON/functions/NEWinogradConvolutionLayer.h"
#include "arm_compute/runtime/Tensor.h"

using namespace arm_compute;

namespace {

struct Layer {
    Tensor input, weights, bias, output;
    std::unique_ptr<IFunction> function;
};
std::unique_ptr<Layer> current;
std::string refusal;

// In the order of layer.h.
const DataType data_types[] = {DataType::F32,     DataType::F16,            DataType::BFLOAT16,
                               DataType::QASYMM8, DataType::QASYMM8_SIGNED, DataType::QSYMM16};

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

const ITensorInfo *info_of(Tensor *tensor) { return tensor ? tensor->info() : nullptr; }
template <typename Setting> Setting info_of(Setting setting) { return setting; }

// A function's `validate` takes what its `configure` takes, with each tensor replaced by its description.
template <typename Function, typename... Arguments> void configure(Layer &layer, Arguments... arguments) {
    Function::validate(info_of(arguments)...).throw_if_error();
    auto function = std::make_unique<Function>();
    function->configure(arguments...);
    layer.function = std::move(function);
}

void configure_function(Layer &layer, const gv_layer &l) {
    using Activation = ActivationLayerInfo::ActivationFunction;
    ActivationLayerInfo activation;
    if (l.activation == GV_RELU) activation = ActivationLayerInfo(Activation::RELU);
    if (l.activation == GV_RELU6) activation = ActivationLayerInfo(Activation::BOUNDED_RELU, 6);
    PadStrideInfo window(l.stride_x, l.stride_y, l.padding_left, l.padding_right, l.padding_top, l.padding_bottom,
                         DimensionRoundingType::FLOOR);
    Size2D dilation(l.dilation_x, l.dilation_y);
    Tensor *input = &layer.input, *weights = &layer.weights, *output = &layer.output;
    Tensor *bias = l.has_bias ? &layer.bias : nullptr;

    if (l.layer == GV_DEBUG) return configure<NECopy>(layer, input, output);
    if (l.layer == GV_SPACE_TO_DEPTH) return configure<NESpaceToDepthLayer>(layer, input, output, l.stride_x);
    if (l.layer == GV_FULLY_CONNECTED) {
        FullyConnectedLayerInfo settings;
        settings.activation_info = activation;
        return configure<NEFullyConnectedLayer>(layer, input, weights, bias, output, settings);
    }
    if (l.layer == GV_DEPTHWISE)
        return configure<NEDepthwiseConvolutionLayer>(layer, input, weights, bias, output, window,
                                                      l.out_channels / l.channels, activation, dilation);
    if (l.method == GV_GEMM)
        return configure<NEGEMMConvolutionLayer>(layer, input, weights, bias, output, window, WeightsInfo(), dilation, activation);
    if (l.dilation_x != 1 || l.dilation_y != 1) throw std::runtime_error("this method takes no dilation");
    if (l.method == GV_DIRECT) return configure<NEDirectConvolutionLayer>(layer, input, weights, bias, output, window, activation);
    const bool fast_math = true;  // without it, the larger Winograd tiles are refused
    configure<NEWinogradConvolutionLayer>(layer, input, weights, bias, output, window, activation, fast_math);
}

// ACL pads its rows, so a dense tensor is copied one row at a time.
template <typename Copy> void for_each_row(Tensor &tensor, Copy copy) {
    const TensorShape &shape = tensor.info()->tensor_shape();
    size_t size = shape[0] * tensor.info()->element_size(), dense = 0;
    for (size_t n = 0; n < shape[3]; n++)
        for (size_t z = 0; z < shape[2]; z++)
            for (size_t y = 0; y < shape[1]; y++, dense += size)
                copy(tensor.ptr_to_element(Coordinates(0, y, z, n)), dense, size);
}

void copy_in(Tensor &tensor, const void *from) {
    for_each_row(tensor, [&](uint8_t *row, size_t at, size_t size) { std::memcpy(row, static_cast<const char *>(from) + at, size); });
}

}  // namespace

extern "C" const char *acl_prepare(const gv_argument *arguments) {
    const gv_job job = job_of(arguments);
    current = std::make_unique<Layer>();
    NEScheduler::get().set_num_threads(job.layer.threads);
    try {
        describe_tensors(*current, job);
        configure_function(*current, job.layer);
    } catch (const std::exception &error) {
        refusal = std::string("Arm Compute Library refuses this layer: ") + error.what();
        return refusal.c_str();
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
    const gv_job job = job_of(arguments);
    for_each_row(current->output, [&](uint8_t *row, size_t at, size_t size) { std::memcpy(static_cast<char *>(job.output) + at, row, size); });
    return nullptr;
}
