// A layer in LibTorch's dispatcher, which gives the double its values. Each operator's real CUDA code runs first, with
// its checks and allocations, and its launches are only counted. The operator's CPU kernel is then put on the stream.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>

#include "tools/gpu/double/counts.h"
#include "tools/gpu/double/cpu_call.h"
#include "tools/gpu/double/kernels.h"
#include "tools/gpu/double/machine.h"
#include "tools/gpu/double/memory.h"
#include "tools/gpu/double/stream.h"

namespace lockstep::gpu_double {
namespace {

// What a kernel would be given for `value`. Notes the device memory that is in it.
c10::IValue ToCpu(const c10::IValue& value, bool written, std::vector<Access>& accesses) {
  if (value.isDevice()) return at::Device(at::kCPU);
  return MapTensors(value, [&](const at::Tensor& tensor) {
    if (!tensor.is_cuda()) {
      // A number on the host is passed by value.
      at::Tensor copy = tensor.clone();
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) copy.unsafeGetTensorImpl()->set_wrapped_number(true);
      return copy;
    }
    const at::TensorOptions options(tensor.dtype());
    if (tensor.numel() == 0) return at::empty(tensor.sizes(), options);
    size_t span = 1;
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) span += (tensor.size(dim) - 1) * tensor.stride(dim);
    accesses.push_back({tensor.const_data_ptr(), span * tensor.element_size(), written});
    return at::from_blob(Behind(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(), options);
  });
}

at::PhiloxCudaState GeneratorState(const c10::OperatorHandle& op, const c10::Stack& arguments) {
  const std::optional<int> place = op.schema().argumentIndexWithName("generator");
  auto* const generator = at::get_generator_or_default<at::CUDAGeneratorImpl>(
      place ? arguments[*place].toOptional<at::Generator>() : std::nullopt,
      at::cuda::detail::getDefaultCUDAGenerator());
  const std::lock_guard lock(generator->mutex_);
  return generator->philox_cuda_state(0);
}

class Interceptor final : public c10::OperatorKernel {
 public:
  explicit Interceptor(const c10::OperatorHandle& op)
      : cuda_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CUDA)),
        name_(op.operator_name().name),
        // Indexing has the tag only for masks, which it hands to `nonzero`.
        reads_results_(name_ != "aten::index" &&
                       (op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output))),
        draws_(op.hasTag(at::Tag::nondeterministic_seeded)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    if (reads_results_) {
      // Its CUDA code would wait for a kernel's result. These copies wait as well.
      const OperatorScope outside(/*absorbing=*/false);
      return at::native::cpu_fallback(op, stack);
    }
    const c10::Stack arguments = torch::jit::last(*stack, op.schema().arguments().size()).vec();
    const bool transfer =
        name_ == "aten::copy_" && arguments[0].toTensor().is_cuda() != arguments[1].toTensor().is_cuda();
    if (transfer || OperatorScope::Active()) return cuda_.callBoxed(op, keys, stack);

    CpuCall call{op};
    if (draws_) call.random = GeneratorState(op, arguments);
    const OperatorScope scope;
    cuda_.callBoxed(op, keys, stack);
    if (!scope.launched()) return;

    Launch launch{name_};
    const c10::Device device = DeviceOf(arguments, scope.called_library());
    call.tf32 = scope.called_library() && UsesTf32();
    for (size_t i = 0; i < arguments.size(); ++i)
      call.arguments.push_back(ToCpu(arguments[i], WritesArgument(op, i), launch.accesses));
    for (const c10::IValue& result : torch::jit::last(*stack, op.schema().returns().size()))
      call.results.push_back(ToCpu(result, /*written=*/true, launch.accesses));
    launch.run = [call = std::move(call)] { call.Run(); };
    const c10::DeviceGuard on_device(device);
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    C10_CUDA_CHECK(Enqueue(stream, std::move(launch)));
    if (name_ == "aten::_fused_sgd_" || name_ == "aten::_fused_adamw_") EndStep(stream);
  }

 private:
  // That of the first CUDA tensor.
  c10::Device DeviceOf(const c10::Stack& arguments, bool for_library) const {
    std::optional<c10::Device> device;
    for (const c10::IValue& argument : arguments) {
      MapTensors(argument, [&](const at::Tensor& tensor) {
        TORCH_CHECK(!for_library || tensor.scalar_type() != at::kBFloat16 || ThisCard().major >= 8, name_,
                    " has no bfloat16 kernel on the ", ThisCard().name);
        if (!device && tensor.is_cuda()) device = tensor.device();
        return tensor;
      });
    }
    return device.value_or(c10::Device(c10::kCUDA, c10::cuda::current_device()));
  }

  bool UsesTf32() const {
    if (ThisCard().major < 8 || name_.starts_with("aten::cudnn_batch_norm")) return false;
    const at::Float32Op op = name_.starts_with("aten::convolution") ? at::Float32Op::CONV : at::Float32Op::MATMUL;
    return at::globalContext().float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
  }

  c10::SafeKernelFunction cuda_;
  std::string name_;
  bool reads_results_, draws_;
};

bool NeedsValues(const c10::OperatorHandle& op) {
  const std::string& name = op.operator_name().name;
  if (!op.hasSchema() || !name.starts_with("aten::")) return false;
  // These launch kernels themselves, though one implementation serves all devices.
  if (name == "aten::copy_" || name == "aten::convolution" || name == "aten::convolution_backward")
    return op.operator_name().overload_name.empty();
  // These only allocate and copy, which the runtime does for real.
  for (const char* prefix : {"aten::empty", "aten::resize_", "aten::set_", "aten::_local_scalar_dense"}) {
    if (name.starts_with(prefix)) return false;
  }
  const bool view = std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  return !view && op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
}

[[gnu::constructor]] void Install() {
  struct : c10::WarningHandler {
    void process(const c10::Warning& /*that_a_kernel_is_overridden*/) override {}
  } silent;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silent);
  // The fused kernels of attention have no CPU kernel, so attention takes its plain operators.
  at::globalContext().setSDPUseFlash(false);
  at::globalContext().setSDPUseMemEfficient(false);
  at::globalContext().setSDPUseCuDNN(false);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  static auto& registrations = *new std::vector<c10::RegistrationHandleRAII>;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const c10::OperatorHandle op = *dispatcher.findOp(name);
    if (!NeedsValues(op)) continue;
    registrations.push_back(dispatcher.registerImpl(
        name, c10::DispatchKey::CUDA, c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Interceptor>(op)),
        std::nullopt, nullptr, "the GPU double"));
  }
}

}  // namespace
}  // namespace lockstep::gpu_double
