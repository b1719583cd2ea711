#include "tools/cli/bench/gpu_memory.h"

#include <ATen/ops/from_blob.h>

#include <map>

#include "base/status.h"
#include "trainers/device/cuda_calls.h"
#include "trainers/device/gpus.h"
#include "trainers/device/setup.h"

namespace lockstep::tools {
namespace {

at::Tensor OnHost(std::vector<char>& values) { return at::from_blob(values.data(), {std::ssize(values)}, at::kByte); }

class GpuMemory final : public Memory {
 public:
  explicit GpuMemory(int gpu) : device_(c10::kCUDA, gpu), stream_(trainers::CurrentStream(device_).handle) {}

  void* Upload(std::vector<char>& values) override {
    at::Tensor& copy = copies_[&values];
    copy = copy.defined() ? copy.copy_(OnHost(values)) : OnHost(values).to(device_);
    return copy.data_ptr();
  }
  void Download(std::vector<char>& values) override { OnHost(values).copy_(copies_.at(&values)); }
  void* stream() const override { return stream_; }

 private:
  c10::Device device_;
  void* stream_;
  std::map<const std::vector<char>*, at::Tensor> copies_;
};

}  // namespace

absl::StatusOr<int> CountGpus() {
  const trainers::GpuSurvey survey = trainers::SurveyGpus();
  if (survey.gpus.empty()) {
    return Invalid("this plugin takes only GPU memory, and no GPU is visible. ", survey.problem,
                   "\nCheck nvidia-smi and CUDA_VISIBLE_DEVICES, or time --comm=gloo or --comm=mpi.");
  }
  const trainers::CudaBuild build = trainers::DescribeCudaBuild();
  for (const trainers::Gpu& gpu : survey.gpus) RETURN_IF_ERROR(trainers::CheckUsable(gpu, survey, build));
  return survey.gpus.size();
}

absl::StatusOr<int> TakeGpu(int local_rank) {
  ASSIGN_OR_RETURN(const int visible, CountGpus());
  const int gpu = trainers::GpuOfRank(local_rank, visible);
  trainers::PrepareProcess(Config(), c10::Device(c10::kCUDA, gpu));
  return gpu;
}

std::unique_ptr<Memory> NewGpuMemory(int gpu) { return std::make_unique<GpuMemory>(gpu); }

}  // namespace lockstep::tools
