// A test double of the CUDA runtime, with two GPUs. Each stream is a thread, and every kernel starts late, so code that
// leaves out a wait sees stale data.
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "comm_plugins/nccl/double/stream.h"

namespace {

constexpr int kDeviceCount = 2;
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62;

using Task = std::function<void()>;
using Flag = std::shared_ptr<std::atomic<bool>>;

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;

// There is one capture at a time, in the global mode: while it lasts, a call that might synchronize spoils it.
std::atomic<CUgraph_st*> capture = nullptr;
std::atomic<bool> capture_spoiled = false;

cudaError_t Note(cudaError_t error) { return last_error = error; }

bool SpoilsCapture() { return capture != nullptr && (capture_spoiled = true); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
struct CUgraph_st {
  std::vector<Task> nodes;  // In the order of capture, which respects every dependency.
  std::vector<cudaStream_t> streams;
  std::vector<std::shared_ptr<void>> resources;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUevent_st {
  int device = current_device;
  Flag reached;  // Null until recorded.
  bool captured = false;
};

struct CUstream_st {
  CUstream_st() {
    std::thread([this] { Serve(); }).detach();
  }

  // An empty task destroys the stream.
  void Push(Task task) {
    const std::lock_guard lock(mutex);
    tasks.push_back(std::move(task));
    arrival.notify_one();
  }

  Flag Mark() {
    Flag reached = std::make_shared<std::atomic<bool>>(false);
    Push([reached] {
      *reached = true;
      reached->notify_all();
    });
    return reached;
  }

  void Serve() {
    while (true) {
      std::unique_lock lock(mutex);
      arrival.wait(lock, [&] { return !tasks.empty(); });
      const Task task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      if (!task) break;
      task();
    }
    delete this;
  }

  const int device = current_device;
  bool capturing = false;
  std::mutex mutex;
  std::condition_variable arrival;
  std::deque<Task> tasks;
};
// NOLINTEND(readability-identifier-naming)

namespace lockstep::cuda_double {

void Launch(cudaStream_t stream, std::function<void()> kernel, std::shared_ptr<void> resource) {
  Task late = [kernel = std::move(kernel)] {
    usleep(100);
    kernel();
  };
  if (!IsCapturing(stream)) return stream->Push(std::move(late));
  capture.load()->nodes.push_back(std::move(late));
  capture.load()->resources.push_back(std::move(resource));
}

bool IsCapturing(cudaStream_t stream) {
  Require(stream != nullptr, "the double has no default stream");
  return stream->capturing;
}

int DeviceOf(cudaStream_t stream) { return stream->device; }

char* Resolve(const void* device_pointer) {
  const auto address = reinterpret_cast<uintptr_t>(device_pointer);
  Require(address & kDeviceBit, "a host pointer was given for device memory");
  return reinterpret_cast<char*>(address ^ kDeviceBit);  // NOLINT(performance-no-int-to-ptr)
}

void Require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "CUDA double: %s\n", rule);
  std::abort();
}

}  // namespace lockstep::cuda_double

using lockstep::cuda_double::Launch;
using lockstep::cuda_double::Require;
using lockstep::cuda_double::Resolve;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidDevice ? "invalid device ordinal" : "operation not permitted";
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDeviceCount;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDeviceCount) return Note(cudaErrorInvalidDevice);
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
  if (SpoilsCapture()) return Note(cudaErrorStreamCaptureUnsupported);
  const auto address = reinterpret_cast<uintptr_t>(std::calloc(size, 1));
  *pointer = reinterpret_cast<void*>(address | kDeviceBit);  // NOLINT(performance-no-int-to-ptr)
  return cudaSuccess;
}

// The real one waits for the whole GPU first. Here the memory is simply kept, as kernels may still use it.
cudaError_t cudaFree(void* pointer) {
  static std::mutex mutex;
  static auto& freed = *new std::vector<char*>;
  const std::lock_guard lock(mutex);
  freed.push_back(Resolve(pointer));
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind == cudaMemcpyHostToDevice) {
    // Pageable memory is staged before the call returns.
    Launch(stream, [to, staged = std::string(static_cast<const char*>(from), size)] {
      staged.copy(Resolve(to), staged.size());
    });
  } else {
    Require(kind == cudaMemcpyDeviceToHost, "the double copies only to and from the host");
    stream->Push([=] { std::memcpy(to, Resolve(from), size); });
  }
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  Launch(stream, [=] { function(data); });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  stream->Push(nullptr);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (SpoilsCapture()) return Note(cudaErrorStreamCaptureUnsupported);
  stream->Mark()->wait(false);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->device != stream->device) return Note(cudaErrorInvalidResourceHandle);
  event->captured = stream->capturing;
  if (!event->captured) event->reached = stream->Mark();
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (SpoilsCapture() || event->captured) return Note(cudaErrorCapturedEvent);
  return event->reached == nullptr || *event->reached ? cudaSuccess : Note(cudaErrorNotReady);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (event->captured) {
    if (capture == nullptr) return Note(cudaErrorCapturedEvent);
    stream->capturing = true;
    capture.load()->streams.push_back(stream);
  } else if (event->reached != nullptr) {
    if (stream->capturing) return Note(cudaErrorStreamCaptureIsolation);
    stream->Push([reached = event->reached] { reached->wait(false); });
  }
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  capture = new CUgraph_st{.streams = {stream}};
  stream->capturing = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  *graph = capture.exchange(nullptr);
  for (cudaStream_t stream : (*graph)->streams) stream->capturing = false;
  return capture_spoiled.exchange(false) ? Note(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const Task& node : executable->nodes) stream->Push(node);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
