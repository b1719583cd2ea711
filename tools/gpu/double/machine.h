// The machine that the GPU double poses as. `run` passes its flags on in LOCKSTEP_DOUBLE_* variables.
#ifndef TOOLS_GPU_DOUBLE_MACHINE_H_
#define TOOLS_GPU_DOUBLE_MACHINE_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::gpu_double {

struct Card {
  const char* name;
  int major, minor, multiprocessors;
  size_t memory_bytes;
};
Card ThisCard();

// The host's GPUs that this process sees, by their CUDA ordinals.
std::vector<int> VisibleGpus();

// Whether a control group hides the host's other GPUs, as under `srun --gpus-per-task=1`.
bool IsIsolated();

// The N of --inject=NAME:N, or 0 if that fault wasn't asked for.
long Injected(std::string_view name);

std::string Variable(const char* name, const char* otherwise = "");

// Ends the process for a misuse that a real GPU would punish with wrong values or a hang, if at all.
inline constexpr int kExitMisuse = 99;
[[noreturn]] void Fail(std::string_view misuse);
void Require(bool condition, std::string_view misuse);

}  // namespace lockstep::gpu_double

#endif  // TOOLS_GPU_DOUBLE_MACHINE_H_
