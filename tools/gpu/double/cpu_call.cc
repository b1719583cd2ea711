#include "tools/gpu/double/cpu_call.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "tools/gpu/double/machine.h"
#include "tools/gpu/double/memory.h"

namespace lockstep::gpu_double {
namespace {

// As Philox's, its numbers follow from the seed and the offset alone. A graph reads both from device memory.
at::Generator GeneratorAt(const at::PhiloxCudaState& state) {
  const auto read = [](const int64_t* pointer) { return *reinterpret_cast<const uint64_t*>(Behind(pointer)); };
  const uint64_t seed = state.captured_ ? read(state.seed_.ptr) : state.seed_.val;
  const uint64_t offset = state.captured_ ? read(state.offset_.ptr) + state.offset_intragraph_ : state.offset_.val;
  const uint64_t mixed = (seed ^ (seed >> 32)) + 0x9e3779b97f4a7c15 * offset;
  return at::detail::createCPUGenerator(mixed);
}

// Keeps 10 bits of the mantissa.
at::Tensor RoundToTf32(const at::Tensor& values) {
  return values.view(at::kInt).add(0x1000).bitwise_and_(~0x1fff).view(at::kFloat);
}

// Some operators have no CPU kernel, or one that takes no generator.
void CallOnCpu(const c10::OperatorHandle& op, c10::Stack& stack, const std::optional<at::Generator>& generator) {
  const std::string& name = op.operator_name().name;
  if (name == "aten::cudnn_batch_norm") {
    c10::Dispatcher::singleton().findSchemaOrThrow("aten::native_batch_norm", "").callBoxed(stack);
  } else if (name == "aten::cudnn_batch_norm_backward") {
    const auto tensor = [&](int index) { return stack[index].toOptional<at::Tensor>(); };
    const auto [input, weight, bias] =
        at::native_batch_norm_backward(*tensor(1), *tensor(0), tensor(2), {}, {}, tensor(5), tensor(6), /*train=*/true,
                                       stack[7].toDouble(), {true, true, true});
    stack = {input, weight, bias};
  } else if (name == "aten::native_dropout") {
    const at::Tensor input = stack[0].toTensor();
    const double kept = 1 - stack[1].toDouble();
    const at::Tensor mask = at::empty_like(input).bernoulli_(kept, generator);
    stack = {input.mul(mask).div_(kept), mask};
  } else {
    const std::optional<int> place = op.schema().argumentIndexWithName("generator");
    TORCH_CHECK(place || !generator, "it draws random numbers, and takes no generator");
    if (place) stack[*place] = generator;
    if (const auto widens = op.schema().argumentIndexWithName("half_to_float")) stack[*widens] = false;
    op.callBoxed(stack);
  }
}

void Store(const c10::IValue& computed, const c10::IValue& place) {
  if (place.isTensorList()) {
    for (size_t i = 0; i < place.toListRef().size(); ++i) Store(computed.toListRef()[i], place.toListRef()[i]);
  }
  if (!place.isTensor()) return;
  const at::Tensor &from = computed.toTensor(), &to = place.toTensor();
  // Results that are only for backward may be empty on either device.
  if (to.defined() && from.defined() && to.numel() > 0 && from.numel() > 0 && !to.is_same(from)) to.copy_(from);
}

}  // namespace

bool WritesArgument(const c10::OperatorHandle& op, size_t index) {
  const c10::Argument& argument = op.schema().arguments()[index];
  if (argument.alias_info() != nullptr) return argument.alias_info()->isWrite();
  return argument.name().starts_with("running_") && op.operator_name().name.ends_with("batch_norm");
}

c10::IValue MapTensors(const c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList changed(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) changed.push_back(MapTensors(element, change));
  return changed;
}

void CpuCall::Run() const try {
  at::internal::lazy_init_num_threads();
  const c10::InferenceMode untracked;
  const bool converts = op.operator_name().name == "aten::copy_";
  c10::Stack widened;
  for (size_t i = 0; i < arguments.size(); ++i) {
    widened.push_back(MapTensors(arguments[i], [&](const at::Tensor& tensor) {
      if (tf32 && tensor.scalar_type() == at::kFloat && !WritesArgument(op, i)) return RoundToTf32(tensor);
      return !converts && at::isReducedFloatingType(tensor.scalar_type()) ? tensor.to(at::kFloat) : tensor;
    }));
  }
  c10::Stack stack = widened;
  CallOnCpu(op, stack, random ? std::optional(GeneratorAt(*random)) : std::nullopt);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (WritesArgument(op, i)) Store(widened[i], arguments[i]);
  }
  for (size_t i = 0; i < std::min(results.size(), stack.size()); ++i) {
    if (op.schema().returns()[i].alias_info() == nullptr) Store(stack[i], results[i]);
  }
} catch (const c10::Error& error) {
  Fail(c10::str("can't compute ", op.operator_name(), " on the CPU: ", error.what_without_backtrace()));
}

}  // namespace lockstep::gpu_double
