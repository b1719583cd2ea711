// The calls of the CUDA runtime and driver that find and describe GPUs, and those for errors.
#include "tools/gpu/double/device.h"

#include <cstdio>
#include <cstring>
#include <map>
#include <utility>

#include "tools/gpu/double/machine.h"

namespace lockstep::gpu_double {
namespace {

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t CheckDevice(int device) {
  return device >= 0 && device < std::ssize(VisibleGpus()) ? cudaSuccess : cudaErrorInvalidDevice;
}

}  // namespace

int CurrentDevice() { return current_device; }

cudaError_t Note(cudaError_t error) { return error == cudaSuccess ? error : last_error = error; }

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    case cudaErrorNotReady:
      return "device not ready";
    case cudaErrorStreamCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated:
      return "operation failed due to a previous error during capture";
    case cudaErrorStreamCaptureUnjoined:
      return "capturing stream has unjoined work";
    case cudaErrorStreamCaptureIsolation:
      return "dependency created on uncaptured work in another stream";
    case cudaErrorCapturedEvent:
      return "operation not permitted on an event last recorded in a capturing stream";
    default:
      return "an error that the double has no words for";
  }
}
const char* cudaGetErrorName(cudaError_t /*error*/) { return "cudaError"; }

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = VisibleGpus().size();
  return Note(*count == 0 ? cudaErrorNoDevice : cudaSuccess);
}

cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
  RETURN_IF_CUDA_FAILS(CheckDevice(device));
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  RETURN_IF_CUDA_FAILS(CheckDevice(device));
  const Card card = ThisCard();
  cudaDeviceProp& p = *properties = {};
  std::snprintf(p.name, sizeof p.name, "%s", card.name);
  p.pciBusID = VisibleGpus()[device];
  std::memset(p.uuid.bytes, 0xd0 + p.pciBusID, sizeof p.uuid.bytes);
  p.major = card.major;
  p.minor = card.minor;
  p.totalGlobalMem = card.memory_bytes;
  p.multiProcessorCount = card.multiprocessors;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 0x7fffffff;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.sharedMemPerBlock = 48 << 10;
  p.sharedMemPerBlockOptin = p.sharedMemPerMultiprocessor = 96 << 10;
  p.l2CacheSize = 6 << 20;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  cudaDeviceProp p;
  RETURN_IF_CUDA_FAILS(cudaGetDeviceProperties(&p, device));
  const std::map<cudaDeviceAttr, int> values = {
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
  };
  *value = values.contains(attribute) ? values.at(attribute) : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  RETURN_IF_CUDA_FAILS(CheckDevice(device));
  std::snprintf(text, size, "0000:%02x:00.0", VisibleGpus()[device]);
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) { return *can = 0, cudaSuccess; }

// The driver's calls, whose errors and attributes have the runtime's numbers.
int cuInit(unsigned /*flags*/) { return VisibleGpus().empty() ? cudaErrorNoDevice : cudaSuccess; }
int cuDriverGetVersion(int* version) { return cudaDriverGetVersion(version); }
int cuGetErrorString(cudaError_t error, const char** text) { return *text = cudaGetErrorString(error), 0; }
int cuDeviceGetCount(int* count) { return *count = VisibleGpus().size(), 0; }
int cuDeviceGet(int* device, int index) { return *device = index, CheckDevice(index); }
int cuDeviceGetName(char* name, int size, int /*device*/) {
  return std::snprintf(name, size, "%s", ThisCard().name), 0;
}
int cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) { return *bytes = ThisCard().memory_bytes, 0; }
int cuDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}
int cuDeviceGetUuid_v2(cudaUUID_t* uuid, int device) {
  cudaDeviceProp properties;
  RETURN_IF_CUDA_FAILS(cudaGetDeviceProperties(&properties, device));
  return *uuid = properties.uuid, 0;
}
int cuDevicePrimaryCtxGetState(int /*device*/, unsigned* flags, int* active) { return *flags = 0, *active = 1, 0; }
int cuCtxGetCurrent(void** context) { return *context = &current_device, 0; }

// A call that the double lacks reaches the real library, which starts by asking the driver for this.
int cuGetProcAddress_v2() { Fail("the run called a function of CUDA that the double doesn't have."); }

}  // extern "C"
}  // namespace lockstep::gpu_double
