#ifndef TRAINERS_DEVICE_SETUP_H_
#define TRAINERS_DEVICE_SETUP_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <string>

#include "trainers/device/gpus.h"
#include "trainers/settings/config.h"

// LibTorch's process-wide state.
namespace lockstep::trainers {

enum class Precision { kFp32, kTf32, kFp16, kBf16 };

Precision PrecisionOf(const Config& config);

// Sets what the same bits take: the threads, and on a GPU the choice of kernels.
void PinArithmetic(const Config& config, c10::Device device);

// The same for the command, with its precision and what makes its steps fast. Call once, on the thread that trains,
// before it makes any tensor.
void PrepareProcess(const Config& config, c10::Device device);

// A step's large tensors are new memory each time, and small pages make faulting that in slow. Unlike PrepareProcess,
// this keeps no freed memory, so it suits a user's process.
void PutLargeTensorsOnHugePages();

// What the program lets LibTorch compute float32 in, such as "matmul ieee, conv tf32, rnn tf32".
std::string Float32Precisions(c10::Device device);

// Whether convolutions are faster on channels-last memory. On a GPU they are where they use its tensor cores.
bool PrefersChannelsLast(c10::Device device, Precision precision);

// Makes a GPU this thread's, and changes nothing else.
void UseDevice(c10::Device device);

// Such as "2.10.0 (1a2b3c4d)": the version, and a digest of how it was built.
std::string LibTorchVersion();
// The vendor and the instruction set, which choose the kernels.
std::string CpuKind();
// Those that the CPU multiplies bfloat16 with, or nothing.
std::string Bfloat16Instructions();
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
