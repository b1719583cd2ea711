#include "tools/gpu/double/machine.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <sstream>

namespace lockstep::gpu_double {

std::string Variable(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

Card ThisCard() {
  Card card = Variable("LOCKSTEP_DOUBLE_CARD") == "h100" ? Card{"Double of an H100", 9, 0, 132, size_t{80} << 30}
                                                         : Card{"Double of a V100", 7, 0, 80, size_t{16} << 30};
  if (const size_t mebibytes = Injected("out-of-memory")) card.memory_bytes = mebibytes << 20;
  return card;
}

bool IsIsolated() { return !Variable("LOCKSTEP_DOUBLE_ONLY_GPU").empty(); }

std::vector<int> VisibleGpus() {
  std::vector<int> present(IsIsolated() ? 1 : std::stoi(Variable("LOCKSTEP_DOUBLE_GPUS", "2")));
  std::iota(present.begin(), present.end(), std::stoi(Variable("LOCKSTEP_DOUBLE_ONLY_GPU", "0")));
  const char* const listed = std::getenv("CUDA_VISIBLE_DEVICES");
  if (listed == nullptr) return present;
  // As in CUDA, the list ends before its first entry that names no GPU.
  std::vector<int> visible;
  std::istringstream entries(listed);
  for (size_t index = 0; entries >> index && index < present.size(); entries.ignore())
    visible.push_back(present[index]);
  return visible;
}

long Injected(std::string_view name) {
  const std::string fault = Variable("LOCKSTEP_DOUBLE_INJECT");
  return fault.starts_with(std::string(name) + ":") ? std::stol(fault.substr(name.size() + 1)) : 0;
}

void Fail(std::string_view misuse) {
  dprintf(STDERR_FILENO, "GPU double: %.*s\n", static_cast<int>(misuse.size()), misuse.data());
  _exit(kExitMisuse);
}

void Require(bool condition, std::string_view misuse) {
  if (!condition) Fail(misuse);
}

}  // namespace lockstep::gpu_double
