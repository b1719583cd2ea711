#include "trainers/device/setup.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/autocast_mode.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <cpuid.h>
#include <malloc.h>
#include <sys/mman.h>
#include <torch/version.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/openmp_marker.h"
#include "base/sha256.h"
#include "models/kernels/matmul/micro_kernel.h"
#include "trainers/device/cuda_calls.h"

#if __has_include(<ATen/cuda/CUDAConfig.h>)
#include <ATen/cuda/CUDAConfig.h>
#endif

namespace lockstep::trainers {
namespace {

void AskForHugePages(void* block, size_t bytes) {
  const size_t page = getpagesize();
  madvise(static_cast<char*>(block) + page - reinterpret_cast<uintptr_t>(block) % page, bytes - page, MADV_HUGEPAGE);
}

class HugePageAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    constexpr size_t kLarge = 4 << 20;  // Holds a whole huge page wherever it lies.
    c10::DataPtr block = inner_->allocate(bytes);
    if (bytes >= kLarge) AskForHugePages(block.get(), bytes);
    return block;
  }
  c10::DeleterFnPtr raw_deleter() const override { return inner_->raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override { inner_->copy_data(to, from, bytes); }

 private:
  c10::Allocator* const inner_ = c10::GetCPUAllocator();
};

// A step frees and allocates the same tensors as the last. Left alone, malloc gives their pages back to the kernel
// each time and faults them in again.
void KeepFreedMemory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  // Grows the heap ahead of use, untouched, and asks for huge pages there.
  constexpr size_t kAhead = size_t{1} << 30;
  void* volatile block = malloc(kAhead);
  if (block == nullptr) return;
  AskForHugePages(block, kAhead);
  free(block);
}

}  // namespace

void PutLargeTensorsOnHugePages() {
  static auto* const allocator = new HugePageAllocator;
  c10::SetCPUAllocator(allocator);
}

void UseDevice(c10::Device device) {
  // The device comes first, or every rank would also open a context on GPU 0.
  c10::impl::VirtualGuardImpl(device.type()).setDevice(device);
  at::globalContext().lazyInitDevice(device.type());
}

Precision PrecisionOf(const Config& config) {
  using enum Precision;
  return config.precision == "tf32"   ? kTf32
         : config.precision == "fp16" ? kFp16
         : config.precision == "bf16" ? kBf16
                                      : kFp32;
}

void PinArithmetic(const Config& config, c10::Device device) {
  at::set_num_threads(std::max<int64_t>(config.threads, defaults::kThreads));
  RemoveOpenMpMarker();
  // LibTorch hands convolutions to oneDNN even where that has no kernels.
  if (!__builtin_cpu_supports("sse4.1")) at::globalContext().setUserEnabledMkldnn(false);
  if (!device.is_cuda()) return;

  at::Context& context = at::globalContext();
  context.setBenchmarkCuDNN(!config.deterministic);
  context.setDeterministicCuDNN(config.deterministic);
  context.setDeterministicAlgorithms(config.deterministic, /*warn_only=*/false);
  context.setDeterministicFillUninitializedMemory(false);
  if (config.deterministic) setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*overwrite=*/0);
}

void PrepareProcess(const Config& config, c10::Device device) {
  KeepFreedMemory();
  PinArithmetic(config, device);
  if (!device.is_cuda()) return;
  at::globalContext().setAllowTF32CuBLAS(PrecisionOf(config) == Precision::kTf32);
  at::globalContext().setAllowTF32CuDNN(PrecisionOf(config) == Precision::kTf32);
  UseDevice(device);
  const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
  // The default stream can't be captured into a graph, and waits for other libraries' streams.
  cuda.exchangeStream(cuda.getStreamFromGlobalPool(device, /*isHighPriority=*/false));
}

std::string Float32Precisions(c10::Device device) {
  const auto of = [&](at::Float32Op op) {
    const at::Float32Precision precision = at::globalContext().float32Precision(
        device.is_cuda() ? at::Float32Backend::CUDA : at::Float32Backend::MKLDNN, op);
    return precision == at::Float32Precision::NONE ? "ieee" : at::precision2str(precision);
  };
  return absl::StrCat("matmul ", of(at::Float32Op::MATMUL), ", conv ", of(at::Float32Op::CONV), ", rnn ",
                      of(at::Float32Op::RNN));
}

bool PrefersChannelsLast(c10::Device device, Precision precision) {
  if (!device.is_cuda()) return true;
  constexpr int kFirstWithTensorCores = 70;
  return precision != Precision::kFp32 && SurveyGpus().gpus.at(device.index()).capability >= kFirstWithTensorCores;
}

std::string LibTorchVersion() {
  std::string settings;
  for (const std::string_view line : absl::StrSplit(at::show_config(), '\n')) {
    if (line.find("Build settings") != line.npos) settings = line;
  }
  return absl::StrCat(TORCH_VERSION, " (", Sha256Of(settings).substr(0, 8), ")");
}

std::string CpuKind() {
  std::array<unsigned, 3> vendor = {};
  unsigned leaves = 0;
  __get_cpuid(0, &leaves, &vendor[0], &vendor[2], &vendor[1]);
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(vendor.data()), sizeof(vendor)), " ",
                      at::get_cpu_capability());
}

std::string Bfloat16Instructions() {
  return models::HasMatrixUnit() ? "AMX" : models::HasBfloat16Instructions() ? "BF16" : "";
}

CudaBuild DescribeCudaBuild() {
  CudaBuild build;
  if (!kBuiltWithCuda) return build;
  const at::CUDAHooksInterface& hooks = at::detail::getCUDAHooks();
  build.runtime_version = hooks.versionCUDART();
  if (hooks.compiledWithCuDNN()) {
    const long version = hooks.versionCuDNN();
    build.cudnn_version = absl::StrCat(version / 10000, ".", version / 100 % 100, ".", version % 100);
  }
#ifdef NVCC_FLAGS_EXTRA
  // hooks.showConfig() has them too, but throws where the driver is missing or too old.
  ParseArchitectures(NVCC_FLAGS_EXTRA, build);
#endif
  return build;
}

void SeedGenerators(c10::Device device, uint64_t seed) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  generator.set_current_seed(seed);
  if (!device.is_cpu()) SeedGenerators(c10::kCPU, seed);
}

Autocast::Autocast(c10::Device device, Precision precision)
    : type_(device.type()), enabled_(precision == Precision::kFp16 || precision == Precision::kBf16) {
  if (!enabled_) return;
  at::autocast::set_autocast_dtype(type_, precision == Precision::kFp16 ? at::kHalf : at::kBFloat16);
  // A cached cast would outlive the update of its weight.
  at::autocast::set_autocast_cache_enabled(false);
  at::autocast::set_autocast_enabled(type_, true);
}

Autocast::~Autocast() {
  if (enabled_) at::autocast::set_autocast_enabled(type_, false);
}

}  // namespace lockstep::trainers
