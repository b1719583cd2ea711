#include "tools/gpu/double/stream.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <memory>
#include <mutex>
#include <set>

#include "tools/gpu/double/counts.h"
#include "tools/gpu/double/device.h"
#include "tools/gpu/double/machine.h"
#include "tools/gpu/double/memory.h"
#include "tools/gpu/double/queue.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
struct CUgraph_st {
  std::vector<lockstep::gpu_double::Launch> nodes;  // In the order of capture, which respects every dependency.
};
struct CUgraphExec_st : CUgraph_st {};

namespace lockstep::gpu_double {

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  std::set<cudaStream_t> streams;
  CUgraph_st graph;
  AccessLog log;
  bool spoiled = false;
};

}  // namespace lockstep::gpu_double

struct CUstream_st {
  int id, device;
  lockstep::gpu_double::VectorClock clock;
  std::shared_ptr<lockstep::gpu_double::Capture> capture;
  lockstep::gpu_double::Queue queue;
};

struct CUevent_st {
  int device;
  lockstep::gpu_double::VectorClock clock;
  std::shared_ptr<lockstep::gpu_double::Capture> capture;  // If it was last recorded in one.
  lockstep::gpu_double::Mark mark;                         // If outside.
};
// NOLINTEND(readability-identifier-naming)

namespace lockstep::gpu_double {
namespace {

// Never destroyed, as streams run on while the process exits. The mutex also guards all streams and events.
struct State {
  std::recursive_mutex mutex;
  std::vector<cudaStream_t> streams;
  std::map<int, cudaStream_t> default_streams;
  std::set<std::shared_ptr<Capture>> captures;
  unsigned long long captures_begun = 0;
  VectorClock host;  // What any thread of the host has seen to have ended.
  AccessLog log;
}& state = *new State;

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

cudaStream_t NewStream() {
  const std::lock_guard lock(state.mutex);
  return state.streams.emplace_back(new CUstream_st{static_cast<int>(state.streams.size()), CurrentDevice()});
}

CUstream_st& Of(cudaStream_t stream) {
  if (stream != nullptr && stream != cudaStreamLegacy) return *stream;
  cudaStream_t& own = state.default_streams[CurrentDevice()];
  return *(own != nullptr ? own : own = NewStream());
}

cudaError_t Spoil(Capture& capture, cudaError_t error) { return capture.spoiled = true, error; }

CUevent_st EventAtEndOf(CUstream_st& stream) {
  Merge(stream.clock, state.host);
  return {stream.device, stream.clock, stream.capture, stream.capture ? Mark() : stream.queue.PushMark()};
}

// For a query or, with `block`, a wait.
cudaError_t Observe(const CUevent_st& shared_event, bool block) {
  std::unique_lock lock(state.mutex);
  const CUevent_st event = shared_event;  // NOLINT(performance-unnecessary-copy-initialization): it outlives the lock.
  if (event.capture) return Note(Spoil(*event.capture, cudaErrorCapturedEvent));
  RETURN_IF_CUDA_FAILS(CheckNotCapturing());
  lock.unlock();
  if (!event.mark.valid()) return cudaSuccess;
  if (block) event.mark.wait();
  if (event.mark.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return Note(cudaErrorNotReady);
  lock.lock();
  Merge(state.host, event.clock);
  return cudaSuccess;
}

cudaError_t Observe(cudaStream_t handle, bool block) {
  std::unique_lock lock(state.mutex);
  CUstream_st& stream = Of(handle);
  if (stream.capture) return Note(Spoil(*stream.capture, cudaErrorStreamCaptureUnsupported));
  const CUevent_st end = EventAtEndOf(stream);
  lock.unlock();
  return Observe(end, block);
}

}  // namespace

cudaError_t CheckLaunch(cudaStream_t handle) {
  const std::lock_guard lock(state.mutex);
  const CUstream_st& stream = Of(handle);
  if (stream.device != CurrentDevice()) return cudaErrorInvalidResourceHandle;
  return stream.capture && stream.capture->spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t Enqueue(cudaStream_t handle, Launch launch) {
  const std::lock_guard lock(state.mutex);
  RETURN_IF_CUDA_FAILS(CheckLaunch(handle));
  CUstream_st& stream = Of(handle);
  Merge(stream.clock, state.host);
  ++stream.clock[stream.id];
  std::vector<std::shared_ptr<Allocation>> held;
  for (const Access& access : launch.accesses) {
    const std::shared_ptr<Allocation>& memory = held.emplace_back(FindAllocation(access.pointer));
    if (!memory || static_cast<const char*>(access.pointer) + access.bytes > memory->pointer + memory->bytes)
      Fail(std::format("{} uses memory that is not the device's.", launch.name));
    if (memory->device != stream.device)
      Fail(std::format("{} on GPU {} uses the memory of GPU {}.", launch.name, stream.device, memory->device));
    (stream.capture ? stream.capture->log : state.log).Record(access, stream.id, stream.clock, launch.name);
  }
  if (stream.capture) {
    stream.capture->graph.nodes.push_back(std::move(launch));
  } else {
    stream.queue.Push([run = std::move(launch.run), held = std::move(held)] { run(); });
  }
  return cudaSuccess;
}

cudaError_t CheckNotCapturing() {
  const std::lock_guard lock(state.mutex);
  cudaError_t error = cudaSuccess;
  for (const std::shared_ptr<Capture>& capture : state.captures) {
    if (thread_mode == cudaStreamCaptureModeRelaxed || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    const bool both_global = thread_mode == cudaStreamCaptureModeGlobal && capture->mode == thread_mode;
    if (both_global || capture->thread == std::this_thread::get_id())
      error = Spoil(*capture, cudaErrorStreamCaptureUnsupported);
  }
  return error;
}

bool IsCapturing(cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  return Of(stream).capture != nullptr;
}

void ForgetAccesses(const void* pointer, size_t bytes) {
  const std::lock_guard lock(state.mutex);
  state.log.Forget(pointer, bytes);
}

void RunLate() { usleep(100); }

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  Require(flags == cudaStreamNonBlocking, "the double has no streams that wait for the default stream.");
  return *stream = NewStream(), cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 0, *greatest = -5, cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }

cudaError_t cudaStreamQuery(cudaStream_t stream) { return Observe(stream, /*block=*/false); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Count(Call::kHostWait, stream);
  return Observe(stream, /*block=*/true);
}

cudaError_t cudaDeviceSynchronize() {
  Count(Call::kHostWait, nullptr);
  std::unique_lock lock(state.mutex);
  std::vector<cudaStream_t> streams = state.streams;
  std::erase_if(streams, [](cudaStream_t one) { return one->device != CurrentDevice() || one->clock.empty(); });
  lock.unlock();
  for (cudaStream_t stream : streams) RETURN_IF_CUDA_FAILS(Observe(stream, /*block=*/true));
  return Note(CheckNotCapturing());
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return Enqueue(stream, {"a host function", {}, [=] { function(data); }});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return *event = new CUevent_st{CurrentDevice()}, cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::lock_guard lock(state.mutex);
  return delete event, cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  if (event->device != Of(stream).device) return Note(cudaErrorInvalidResourceHandle);
  *event = EventAtEndOf(Of(stream));
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return Observe(*event, /*block=*/false); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Count(Call::kHostWait, nullptr);
  return Observe(*event, /*block=*/true);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (cudaEvent_t event : {start, end}) RETURN_IF_CUDA_FAILS(cudaEventQuery(event));
  if (!start->mark.valid() || !end->mark.valid()) return Note(cudaErrorInvalidResourceHandle);
  *milliseconds = std::chrono::duration<float, std::milli>(end->mark.get() - start->mark.get()).count();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  const std::lock_guard lock(state.mutex);
  CUstream_st& stream = Of(handle);
  if (event->capture) {
    if (!state.captures.contains(event->capture)) return Note(cudaErrorCapturedEvent);
    stream.capture = event->capture;
    stream.capture->streams.insert(&stream);
  } else if (event->mark.valid()) {
    if (stream.capture) return Note(Spoil(*stream.capture, cudaErrorStreamCaptureIsolation));
    stream.queue.Push([mark = event->mark] { mark.wait(); });
  }
  Merge(stream.clock, event->clock);
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(*mode, thread_mode), cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const std::lock_guard lock(state.mutex);
  if (stream == nullptr || stream->capture) return Note(cudaErrorStreamCaptureUnsupported);
  stream->capture =
      std::make_shared<Capture>(Capture{++state.captures_begun, mode, std::this_thread::get_id(), {stream}});
  state.captures.insert(stream->capture);
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* /*graph*/, const cudaGraphNode_t** /*last_nodes*/,
                                     size_t* /*count*/) {
  const std::lock_guard lock(state.mutex);
  const std::shared_ptr<Capture>& capture = Of(stream).capture;
  *status = !capture           ? cudaStreamCaptureStatusNone
            : capture->spoiled ? cudaStreamCaptureStatusInvalidated
                               : cudaStreamCaptureStatusActive;
  if (capture && id != nullptr) *id = capture->id;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaStreamEndCapture(cudaStream_t origin, cudaGraph_t* graph) {
  const std::lock_guard lock(state.mutex);
  *graph = nullptr;
  const std::shared_ptr<Capture> capture = Of(origin).capture;
  if (!capture) return Note(cudaErrorIllegalState);
  state.captures.erase(capture);
  bool joined = true;
  for (cudaStream_t stream : capture->streams) {
    stream->capture = nullptr;
    joined &= origin->clock[stream->id] >= stream->clock[stream->id];
  }
  CUgraph_st captured = std::exchange(capture->graph, {});
  if (capture->spoiled) return Note(cudaErrorStreamCaptureInvalidated);
  if (!joined) return Note(cudaErrorStreamCaptureUnjoined);
  return *graph = new CUgraph_st(std::move(captured)), cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, size_t* count) {
  return *count = graph->nodes.size(), cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return *executable = new CUgraphExec_st{*graph}, cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const Launch& node : executable->nodes) RETURN_IF_CUDA_FAILS(Enqueue(stream, node));
  Count(Call::kGraph, stream);
  EndStep(stream);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return delete executable, cudaSuccess; }

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }

}  // extern "C"
}  // namespace lockstep::gpu_double
