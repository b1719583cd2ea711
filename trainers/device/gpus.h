#ifndef TRAINERS_DEVICE_GPUS_H_
#define TRAINERS_DEVICE_GPUS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

// What GPUs there are, and whether a build can use them. Needs neither CUDA nor LibTorch to compile.
namespace lockstep::trainers {

struct Gpu {
  std::string name;
  std::string uuid;
  int capability = 0;  // 70 for a V100.
  uint64_t memory_bytes = 0;
};

struct GpuSurvey {
  int driver_version = 0;  // The newest CUDA that the driver runs, such as 12090. 0 without a driver.
  std::vector<Gpu> gpus;   // Those that CUDA_VISIBLE_DEVICES leaves, in its order.
  std::string problem;     // Why a driver that is there won't start.
};

// Asks the NVIDIA driver itself, so that a CPU build sees GPUs too. Creates no context on any.
GpuSurvey SurveyGpus();

// The CUDA side of this build's LibTorch.
struct CudaBuild {
  int runtime_version = 0;  // 0 in a CPU build.
  std::string cudnn_version;
  std::vector<int> binaries;  // The capabilities that it holds machine code for.
  std::vector<int> ptx;       // And those it holds PTX for, which newer GPUs can compile.
};

// Fills `binaries` and `ptx` from a text that holds nvcc's flags, such as "arch=compute_70,code=sm_70".
void ParseArchitectures(std::string_view text, CudaBuild& build);

// "12.9" for 12090.
std::string CudaVersionText(int version);

absl::Status CheckUsable(const Gpu& gpu, const GpuSurvey& survey, const CudaBuild& build);

// The index of the GPU that a rank takes. A rank that sees only one takes that, whatever its number.
inline int GpuOfRank(int local_rank, int visible) { return local_rank % visible; }

// Fails if two ranks have one GPU. `uuids` is by rank.
absl::Status CheckDistinct(const std::vector<std::string>& uuids);

}  // namespace lockstep::trainers

#endif  // TRAINERS_DEVICE_GPUS_H_
