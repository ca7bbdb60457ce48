// What both programs for Arm Compute Library need: configuring a function, and copying to and from its tensors.
#include "job.h"

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "arm_compute/core/Helpers.h"
#include "arm_compute/runtime/IFunction.h"
#include "arm_compute/runtime/NEON/NEScheduler.h"
#include "arm_compute/runtime/Tensor.h"

using namespace arm_compute;

namespace {

// In the order of layer.h, and then those of a bias.
const DataType data_types[] = {DataType::F32,            DataType::F16,     DataType::BFLOAT16, DataType::QASYMM8,
                               DataType::QASYMM8_SIGNED, DataType::QSYMM16, DataType::S32,      DataType::S64};

const ITensorInfo *info_of(Tensor *tensor) { return tensor ? tensor->info() : nullptr; }
template <typename Setting> Setting info_of(Setting setting) { return setting; }

// A function's `validate` takes what its `configure` takes, with each tensor replaced by its description.
template <typename Function, typename... Arguments> std::unique_ptr<IFunction> configured(Arguments... arguments) {
    Function::validate(info_of(arguments)...).throw_if_error();
    auto function = std::make_unique<Function>();
    function->configure(arguments...);
    return function;
}

// What a kernel returns when the library has thrown.
const char *refusal(const std::exception &error) {
    static std::string text;
    text = std::string("Arm Compute Library refuses this layer: ") + error.what();
    return text.c_str();
}

// ACL pads its rows, so a dense tensor is copied one row at a time.
template <typename Copy> void for_each_row(Tensor &tensor, Copy copy) {
    const TensorShape &shape = tensor.info()->tensor_shape();
    size_t element = tensor.info()->element_size();
    for (size_t at = 0; at < shape.total_size(); at += shape[0])
        copy(tensor.ptr_to_element(index2coords(shape, at)), at * element, shape[0] * element);
}

void copy_in(Tensor &tensor, const void *from) {
    for_each_row(tensor, [&](uint8_t *row, size_t at, size_t size) { std::memcpy(row, static_cast<const char *>(from) + at, size); });
}

void copy_out(Tensor &tensor, void *to) {
    for_each_row(tensor, [&](uint8_t *row, size_t at, size_t size) { std::memcpy(static_cast<char *>(to) + at, row, size); });
}

}  // namespace
