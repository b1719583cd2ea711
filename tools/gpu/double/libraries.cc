// cuBLAS and cuDNN, as far as LibTorch needs answers from them. They compute nothing: see kernels.h. Their headers
// aren't needed, as a C function may ignore its arguments.
#include <cuda_runtime_api.h>

#include <cstdint>

#include "tools/gpu/double/counts.h"
#include "tools/gpu/double/kernels.h"
#include "tools/gpu/double/machine.h"

namespace lockstep::gpu_double {
namespace {

// LibTorch names its current stream before each call.
thread_local cudaStream_t library_stream = nullptr;

int Compute() {
  Require(OperatorScope::Absorb(/*from_library=*/true), "cuBLAS or cuDNN was called outside LibTorch's operators.");
  Count(Call::kLibrary, library_stream);
  return 0;
}

// A descriptor of cuDNN's graph API. A convolution is offered two engines, of which only the first wants a workspace.
struct Descriptor {
  int64_t workspace_bytes = 0;
};
constexpr int kHeuristicResults = 202, kPlanEngineConfig = 401, kPlanWorkspaceSize = 402, kEngineCount = 802;
constexpr int64_t kEngines = 2;

int64_t FirstWorkspace() {
  const int64_t mebibytes = Injected("workspace");
  return (mebibytes > 0 ? mebibytes : 1) << 20;
}

char any_handle;

using Unused = void*;

}  // namespace

#define IGNORES(function) \
  int function() { return 0; }
#define CREATES(function) \
  int function(void** handle) { return *handle = &any_handle, 0; }
#define COMPUTES(function) \
  int function() { return Compute(); }

extern "C" {

CREATES(cublasCreate_v2)
IGNORES(cublasDestroy_v2)
IGNORES(cublasSetMathMode)
IGNORES(cublasSetPointerMode_v2)
IGNORES(cublasSetWorkspace_v2)
int cublasSetStream_v2(Unused, cudaStream_t stream) { return library_stream = stream, 0; }
int cublasGetMathMode(Unused, int* mode) { return *mode = 0; }
int cublasGetPointerMode_v2(Unused, int* mode) { return *mode = 0; }
COMPUTES(cublasDdot_v2)
COMPUTES(cublasDgemm_v2)
COMPUTES(cublasDgemmStridedBatched)
COMPUTES(cublasDgemv_v2)
COMPUTES(cublasDotEx)
COMPUTES(cublasGemmEx)
COMPUTES(cublasGemmStridedBatchedEx)
COMPUTES(cublasSdot_v2)
COMPUTES(cublasSgemm_v2)
COMPUTES(cublasSgemmEx)
COMPUTES(cublasSgemmStridedBatched)
COMPUTES(cublasSgemv_v2)

CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatmulPreferenceCreate)
CREATES(cublasLtMatrixLayoutCreate)
IGNORES(cublasLtMatmulDescDestroy)
IGNORES(cublasLtMatmulDescSetAttribute)
IGNORES(cublasLtMatmulPreferenceDestroy)
IGNORES(cublasLtMatmulPreferenceSetAttribute)
IGNORES(cublasLtMatrixLayoutDestroy)
IGNORES(cublasLtMatrixLayoutSetAttribute)
int cublasLtMatmulAlgoGetHeuristic(Unused, Unused, Unused, Unused, Unused, Unused, Unused, int, Unused, int* found) {
  return *found = 1, 0;
}
COMPUTES(cublasLtMatmul)

CREATES(cudnnCreate)
CREATES(cudnnCreateTensorDescriptor)
IGNORES(cudnnDestroy)
IGNORES(cudnnDestroyTensorDescriptor)
IGNORES(cudnnSetTensorNdDescriptor)
int cudnnSetStream(Unused, cudaStream_t stream) { return library_stream = stream, 0; }
int cudnnGetStream(Unused, cudaStream_t* stream) { return *stream = library_stream, 0; }

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Unused, int, int, Unused, Unused, Unused, Unused, Unused,
                                                             size_t* bytes) {
  return *bytes = 0;
}
int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Unused, int, int, Unused, Unused, Unused, Unused, Unused, Unused,
                                                      Unused, size_t* bytes) {
  return *bytes = 0;
}
int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Unused, int, int, Unused, Unused, size_t* bytes) {
  return *bytes = 0;
}
COMPUTES(cudnnBatchNormalizationBackwardEx)
COMPUTES(cudnnBatchNormalizationForwardInference)
COMPUTES(cudnnBatchNormalizationForwardTrainingEx)

int cudnnBackendCreateDescriptor(int /*type*/, Descriptor** descriptor) { return *descriptor = new Descriptor, 0; }
int cudnnBackendDestroyDescriptor(Descriptor* descriptor) { return delete descriptor, 0; }
IGNORES(cudnnBackendFinalize)
COMPUTES(cudnnBackendExecute)

int cudnnBackendSetAttribute(Descriptor* descriptor, int name, int /*type*/, int64_t /*count*/, const void* values) {
  if (name == kPlanEngineConfig) *descriptor = **static_cast<Descriptor* const*>(values);
  return 0;
}

int cudnnBackendGetAttribute(Descriptor* descriptor, int name, int /*type*/, int64_t room, int64_t* count,
                             void* values) {
  if (count != nullptr) *count = name == kHeuristicResults ? kEngines : 0;
  if (room == 0) return 0;
  if (name == kHeuristicResults) (*static_cast<Descriptor**>(values))->workspace_bytes = FirstWorkspace();
  if (name == kPlanWorkspaceSize) *static_cast<int64_t*>(values) = descriptor->workspace_bytes;
  if (name == kEngineCount) *static_cast<int64_t*>(values) = kEngines;
  return 0;
}

}  // extern "C"
}  // namespace lockstep::gpu_double
