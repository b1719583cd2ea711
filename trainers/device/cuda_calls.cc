#include "trainers/device/cuda_calls.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAStream.h>

#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"

namespace lockstep::trainers {
namespace {

// Later LibTorch registers a generator by itself, at its first draw in a capture.
void Register(auto& graph, const at::Generator& generator) {
  if constexpr (requires { graph.register_generator_state(generator); }) graph.register_generator_state(generator);
}

class CudaGraph final : public StepGraph {
 public:
  CudaGraph(c10::Device device, int sources) : default_(at::cuda::detail::getDefaultCUDAGenerator(device.index())) {
    for (int i = 0; i < sources; ++i) {
      Register(graph_, sources_.emplace_back(at::cuda::detail::createCUDAGenerator(device.index())));
    }
  }

  absl::Status Record(std::function<absl::Status()> enqueue) override {
    // The graph gets a pool of its own, so the memory that plain steps have cached would lie unused beside it.
    c10::cuda::getCurrentCUDAStream().synchronize();
    c10::cuda::CUDACachingAllocator::emptyCache();
    const at::Generator own_state = default_.graphsafe_get_state();
    const absl::Cleanup restore = [&] { default_.graphsafe_set_state(own_state); };
    const at::Generator& on_cpu = at::detail::getDefaultCPUGenerator();
    const at::Tensor cpu_state = on_cpu.get_state();
    // Thread-local, since the watchdog goes on querying events meanwhile.
    graph_.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
    absl::Cleanup abandon = [this] { Abandon(); };
    if (absl::Status status = enqueue(); !status.ok()) return status;
    std::move(abandon).Cancel();
    graph_.capture_end();
    if (on_cpu.get_state().equal(cpu_state)) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "the model draws random numbers on the CPU, and --cuda-graph would repeat one draw in every step.\n"
        "Draw them on the GPU, or use --no-cuda-graph.");
  }

  void DrawFrom(int source) override { default_.graphsafe_set_state(sources_[source]); }
  void Seed(int source, uint64_t seed) override { sources_[source].set_current_seed(seed); }

  absl::Status Replay() override {
    graph_.replay();
    return absl::OkStatus();
  }

 private:
  // While the stream captures, this thread can't free memory or destroy a graph.
  void Abandon() {
    try {
      graph_.capture_end();
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the capture ends even so, and the cause is known.
    }
  }

  at::Generator default_;
  std::vector<at::Generator> sources_;
  at::cuda::CUDAGraph graph_;
};

}  // namespace

const bool kBuiltWithCuda = true;

NativeStream CurrentStream(c10::Device device) {
  if (!device.is_cuda()) return {};
  return {c10::cuda::getCurrentCUDAStream(device.index()).stream(),
          c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None};
}

int64_t FailedAllocations(c10::Device device) {
  return device.is_cuda() ? c10::cuda::CUDACachingAllocator::getDeviceStats(device.index()).num_ooms : 0;
}

std::unique_ptr<StepGraph> NewCudaGraph(c10::Device device, int sources) {
  return std::make_unique<CudaGraph>(device, sources);
}

}  // namespace lockstep::trainers
