// The runner's kernels for Arm Compute Library's NEON functions beyond convolution. operators.py says what each gets.
#include "common.h"

#include "arm_compute/runtime/NEON/functions/NEActivationLayer.h"
#include "arm_compute/runtime/NEON/functions/NEArithmeticAddition.h"
#include "arm_compute/runtime/NEON/functions/NEArithmeticSubtraction.h"
#include "arm_compute/runtime/NEON/functions/NEBatchNormalizationLayer.h"
#include "arm_compute/runtime/NEON/functions/NECast.h"
#include "arm_compute/runtime/NEON/functions/NEConcatenateLayer.h"
#include "arm_compute/runtime/NEON/functions/NEDeconvolutionLayer.h"
#include "arm_compute/runtime/NEON/functions/NEDepthToSpaceLayer.h"
#include "arm_compute/runtime/NEON/functions/NEDequantizationLayer.h"
#include "arm_compute/runtime/NEON/functions/NEElementwiseOperations.h"
#include "arm_compute/runtime/NEON/functions/NEElementwiseUnaryLayer.h"
#include "arm_compute/runtime/NEON/functions/NEGEMM.h"
#include "arm_compute/runtime/NEON/functions/NEGEMMLowpMatrixMultiplyCore.h"
#include "arm_compute/runtime/NEON/functions/NEGather.h"
#include "arm_compute/runtime/NEON/functions/NEPReluLayer.h"
#include "arm_compute/runtime/NEON/functions/NEPadLayer.h"
#include "arm_compute/runtime/NEON/functions/NEPermute.h"
#include "arm_compute/runtime/NEON/functions/NEPixelWiseMultiplication.h"
#include "arm_compute/runtime/NEON/functions/NEPoolingLayer.h"
#include "arm_compute/runtime/NEON/functions/NEQuantizationLayer.h"
#include "arm_compute/runtime/NEON/functions/NEReduceMean.h"
#include "arm_compute/runtime/NEON/functions/NEReductionOperation.h"
#include "arm_compute/runtime/NEON/functions/NEScale.h"
#include "arm_compute/runtime/NEON/functions/NESoftmaxLayer.h"
#include "arm_compute/runtime/NEON/functions/NEStridedSlice.h"

namespace {

enum { OPERATOR, OUTPUT, INPUTS, MOST_INPUTS = 5, MOST_NUMBERS = 24, MOST_AXES = 6 };

struct Description {
    int sizes[MOST_AXES], rank, type, offset;
    float scale;
};

struct Operator {
    double numbers[MOST_NUMBERS];
    char name[32];
    Description inputs[MOST_INPUTS], output;
    int input_count, number_count, nhwc, threads;
};

struct Layer {
    Tensor inputs[MOST_INPUTS], output;
    std::unique_ptr<IFunction> function;
};
std::unique_ptr<Layer> current;

const Operator &operator_of(const gv_argument *arguments) { return *static_cast<const Operator *>(arguments[OPERATOR].buffer); }

void describe(Tensor &tensor, const Description &d, bool nhwc) {
    TensorShape shape;
    for (int axis = 0; axis < d.rank; axis++) shape.set(axis, d.sizes[axis]);
    bool has_scale = d.scale && data_types[d.type] != DataType::S32;
    TensorInfo info(shape, 1, data_types[d.type], has_scale ? QuantizationInfo(d.scale, d.offset) : QuantizationInfo());
    info.set_data_layout(nhwc ? DataLayout::NHWC : DataLayout::NCHW);
    tensor.allocator()->init(info);
}

// Every `step`-th number, from `first` on.
template <typename List> List listed(const Operator &o, int first = 0, int step = 1) {
    List list;
    for (int at = first; at < o.number_count; at += step) list.set(at / step, static_cast<int>(o.numbers[at]));
    return list;
}

std::unique_ptr<IFunction> pad(const Operator &o, Tensor *x, Tensor *y) {
    PaddingList pads;
    for (int at = 2; at < o.number_count; at += 2) pads.emplace_back(o.numbers[at], o.numbers[at + 1]);
    DataType type = x->info()->data_type();
    PixelValue value(o.numbers[1], type, QuantizationInfo(1, 0));  // it is a code already
    return configured<NEPadLayer>(x, y, pads, value, static_cast<PaddingMode>(o.numbers[0]));
}

std::unique_ptr<IFunction> concatenation(const Operator &o, Layer &layer) {
    std::vector<const ITensor *> tensors;
    std::vector<const ITensorInfo *> infos;
    for (int at = 0; at < o.input_count; at++) {
        tensors.push_back(&layer.inputs[at]);
        infos.push_back(layer.inputs[at].info());
    }
    NEConcatenateLayer::validate(infos, layer.output.info(), o.numbers[0]).throw_if_error();
    auto function = std::make_unique<NEConcatenateLayer>();
    function->configure(tensors, &layer.output, o.numbers[0]);
    return function;
}

std::unique_ptr<IFunction> strided_slice(const Operator &o, Tensor *x, Tensor *y) {
    int to_the_front = 0;  // an end of -1 would be the back
    for (int at = 1; at < o.number_count; at += 3) to_the_front |= (o.numbers[at] < 0) << at / 3;
    return configured<NEStridedSlice>(x, y, listed<Coordinates>(o, 0, 3), listed<Coordinates>(o, 1, 3), listed<BiStrides>(o, 2, 3), 0, to_the_front);
}

std::unique_ptr<IFunction> resize(const double *n, Tensor *x, Tensor *y) {
    ScaleKernelInfo info(n[0] ? InterpolationPolicy::BILINEAR : InterpolationPolicy::NEAREST_NEIGHBOR, BorderMode::REPLICATE, PixelValue(),
                         n[1] ? SamplingPolicy::CENTER : SamplingPolicy::TOP_LEFT, true, n[2]);
    info.use_padding = bool(NEScale::validate(x->info(), y->info(), info));  // later versions refuse padded rows
    return configured<NEScale>(x, y, info);
}

std::unique_ptr<IFunction> function_for(const Operator &o, Layer &layer) {
    const std::string name = o.name;
    const double *n = o.numbers;
    Tensor *x = &layer.inputs[0], *second = &layer.inputs[1], *y = &layer.output, *none = nullptr;
    auto window = [&] { return PadStrideInfo(n[0], n[1], n[2], n[3], n[4], n[5], n[6] ? DimensionRoundingType::CEIL : DimensionRoundingType::FLOOR); };
    const GEMMInfo changing_operands(false, false, false);
#define FUNCTION(Name, ...) \
    if (name == #Name) return configured<Name>(__VA_ARGS__)
    FUNCTION(NEActivationLayer, x, y, ActivationLayerInfo(static_cast<ActivationLayerInfo::ActivationFunction>(n[0]), n[1], n[2]));
    FUNCTION(NEExpLayer, x, y);
    FUNCTION(NELogLayer, x, y);
    FUNCTION(NERsqrtLayer, x, y);
    FUNCTION(NENegLayer, x, y);
    FUNCTION(NEQuantizationLayer, x, y);
    FUNCTION(NEDequantizationLayer, x, y);
    FUNCTION(NEArithmeticAddition, x, second, y, ConvertPolicy::SATURATE);
    FUNCTION(NEArithmeticSubtraction, x, second, y, ConvertPolicy::SATURATE);
    FUNCTION(NEPixelWiseMultiplication, x, second, y, 1.0f, ConvertPolicy::SATURATE, RoundingPolicy::TO_ZERO);  // the one policy for a scale of 1
    FUNCTION(NEElementwiseDivision, x, second, y);
    FUNCTION(NEElementwisePower, x, second, y);
    FUNCTION(NEElementwiseMin, x, second, y);
    FUNCTION(NEElementwiseMax, x, second, y);
    FUNCTION(NEElementwiseSquaredDiff, x, second, y);
    FUNCTION(NEPReluLayer, x, second, y);
    FUNCTION(NEPoolingLayer, x, y, PoolingLayerInfo(n[7] ? PoolingType::AVG : PoolingType::MAX, Size2D(n[8], n[9]), x->info()->data_layout(), window(), n[10]));
    FUNCTION(NEDeconvolutionLayer, x, second, o.input_count > 2 ? &layer.inputs[2] : none, y, window());
    FUNCTION(NESoftmaxLayer, x, y, static_cast<float>(n[0]));
    FUNCTION(NELogSoftmaxLayer, x, y, static_cast<float>(n[0]));
    FUNCTION(NEReduceMean, x, listed<Coordinates>(o), true, y);
    FUNCTION(NEReductionOperation, x, y, static_cast<unsigned>(n[0]), n[1] ? ReductionOperation::SUM : ReductionOperation::MAX);
    FUNCTION(NEBatchNormalizationLayer, x, y, &layer.inputs[o.input_count - 2], &layer.inputs[o.input_count - 1],
             o.input_count == MOST_INPUTS ? &layer.inputs[2] : none, second, static_cast<float>(n[0]));
    FUNCTION(NEGEMM, x, second, none, y, 1.0f, 0.0f, changing_operands);
    FUNCTION(NEGEMMLowpMatrixMultiplyCore, x, second, none, y, changing_operands);
    FUNCTION(NEPermute, x, y, listed<PermutationVector>(o));
    FUNCTION(NEGather, x, second, y, 1);
    FUNCTION(NEDepthToSpaceLayer, x, y, static_cast<int>(n[0]));
    if (name == "NEScale") return resize(n, x, y);
    if (name == "NEPadLayer") return pad(o, x, y);
    if (name == "NEConcatenateLayer") return concatenation(o, layer);
    if (name == "NEStridedSlice") return strided_slice(o, x, y);
    // NECast::validate takes no constants.
    NECast::validate(x->info(), y->info(), ConvertPolicy::SATURATE).throw_if_error();
    auto cast = std::make_unique<NECast>();
    cast->configure(x, y, ConvertPolicy::SATURATE);
    return cast;
}

}  // namespace

extern "C" const char *acl_prepare(const gv_argument *arguments) {
    const Operator &o = operator_of(arguments);
    current = std::make_unique<Layer>();
    NEScheduler::get().set_num_threads(o.threads);
    try {
        for (int at = 0; at < o.input_count; at++) describe(current->inputs[at], o.inputs[at], o.nhwc);
        describe(current->output, o.output, o.nhwc);
        current->function = function_for(o, *current);
    } catch (const std::exception &error) {
        return refusal(error);
    }
    // Only now: `configure` decides how the rows are padded.
    for (int at = 0; at < o.input_count; at++) current->inputs[at].allocator()->allocate();
    current->output.allocator()->allocate();
    return nullptr;
}

extern "C" const char *acl_upload(const gv_argument *arguments) {
    for (int at = 0; at < operator_of(arguments).input_count; at++) copy_in(current->inputs[at], arguments[INPUTS + at].buffer);
    copy_in(current->output, arguments[OUTPUT].buffer);  // the poison
    return nullptr;
}

extern "C" const char *acl_run(const gv_argument *) {
    try {
        current->function->run();
    } catch (const std::exception &error) {  // some kernels look at the type only when they run
        return refusal(error);
    }
    return nullptr;
}

extern "C" const char *acl_download(const gv_argument *arguments) {
    copy_out(current->output, arguments[OUTPUT].buffer);
    return nullptr;
}
