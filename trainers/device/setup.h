#ifndef TRAINERS_DEVICE_SETUP_H_
#define TRAINERS_DEVICE_SETUP_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <string>

#include "trainers/device/gpus.h"

// LibTorch's process-wide state.
namespace lockstep::trainers {

enum class Precision { kFp32, kTf32, kFp16, kBf16 };

struct DeviceOptions {
  c10::Device device = c10::kCPU;
  int threads = 1;
  Precision precision = Precision::kFp32;
  bool deterministic = true;
};

// Call once, on the thread that trains, before it makes any tensor.
void PrepareProcess(const DeviceOptions& options);

// Whether convolutions are faster on channels-last memory. On a GPU they are where they use its tensor cores.
bool PrefersChannelsLast(c10::Device device, Precision precision);

// Makes a GPU this thread's, and changes nothing else.
void UseDevice(c10::Device device);

// Such as "2.10.0 (1a2b3c4d)": the version, and a digest of how it was built.
std::string LibTorchVersion();
// The vendor and the instruction set, which choose the kernels.
std::string CpuKind();
CudaBuild DescribeCudaBuild();

// Restarts the random numbers that operations on `device` draw, and the CPU's.
void SeedGenerators(c10::Device device, uint64_t seed);

// Operations in its scope run in `precision` where that is safe.
class Autocast {
 public:
  Autocast(c10::Device device, Precision precision);
  Autocast(const Autocast&) = delete;
  ~Autocast();

 private:
  c10::DeviceType type_;
  bool enabled_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_DEVICE_SETUP_H_
