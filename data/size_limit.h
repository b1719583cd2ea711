#ifndef DATA_SIZE_LIMIT_H_
#define DATA_SIZE_LIMIT_H_

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace lockstep::data {

inline constexpr int64_t kMaxDatasetBytes = int64_t{32} << 30;

// The machine's memory, or less where a control group (a container, a Slurm job) limits this process. Tests pass
// another `root`, with their own proc/ and sys/.
int64_t MachineMemory(const std::filesystem::path& root = "/");

// Says whether data may be held in memory, before anything is allocated for it.
class SizeLimit {
 public:
  // Each of `processes` holds a copy in the same `memory`.
  explicit SizeLimit(int processes = 1, int64_t memory = MachineMemory()) : processes_(processes), memory_(memory) {}

  // `bytes` is a double so that a product of a header's numbers can't overflow.
  absl::Status Check(std::string_view what, double bytes) const;
  // Whether as much again is left for training. For data that need not be held.
  bool LeavesRoom(double bytes) const { return bytes <= kMaxDatasetBytes && 2 * bytes * processes_ <= memory_; }

 private:
  int processes_;
  int64_t memory_;
};

}  // namespace lockstep::data

#endif  // DATA_SIZE_LIMIT_H_
