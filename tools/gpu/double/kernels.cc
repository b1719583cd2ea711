#include "tools/gpu/double/kernels.h"

#include <utility>

#include "tools/gpu/double/counts.h"
#include "tools/gpu/double/device.h"
#include "tools/gpu/double/machine.h"
#include "tools/gpu/double/stream.h"

namespace lockstep::gpu_double {
namespace {

thread_local OperatorScope* innermost = nullptr;

// What stands between <<< and >>>.
thread_local struct {
  dim3 grid, block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
} configuration;

}  // namespace

OperatorScope::OperatorScope(bool absorbing) : outer_(std::exchange(innermost, absorbing ? this : nullptr)) {}

OperatorScope::~OperatorScope() { innermost = outer_; }

bool OperatorScope::Active() { return innermost != nullptr; }

bool OperatorScope::Absorb(bool from_library) {
  if (innermost == nullptr) return false;
  innermost->launched_ = true;
  innermost->called_library_ |= from_library;
  return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc's names.
extern "C" {

void** __cudaRegisterFatBinary(void* /*binary*/) { return nullptr; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configuration = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *stream = configuration.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* /*kernel*/, dim3 grid, dim3 block, void** /*arguments*/,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  const unsigned threads = block.x * block.y * block.z;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0 || threads == 0 || threads > 1024)
    return Note(cudaErrorInvalidConfiguration);
  Require(OperatorScope::Absorb(), "a kernel was launched outside LibTorch's operators, so its values are unknown.");
  Count(Call::kKernel, stream);
  return Note(CheckLaunch(stream));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* kernel, void** arguments) {
  return cudaLaunchKernel(kernel, how->gridDim, how->blockDim, arguments, how->dynamicSmemBytes, how->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = 10 * ThisCard().major + ThisCard().minor;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute /*attribute*/, int /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* /*kernel*/, int threads,
                                                                   size_t /*shared_bytes*/, unsigned /*flags*/) {
  return *blocks = 2048 / threads, cudaSuccess;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
}  // namespace lockstep::gpu_double
