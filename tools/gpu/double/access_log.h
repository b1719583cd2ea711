// Finds memory that two streams use with no event between, whatever the timing.
//
// Each stream numbers its launches. Its clock holds, for every stream, the last launch that is sure to have ended
// before its own next one starts; waiting for an event merges in the clock of the stream that recorded it. If launch 7
// of stream A wrote a buffer and B reads it while B's clock for A is 6, nothing orders the two.
#ifndef TOOLS_GPU_DOUBLE_ACCESS_LOG_H_
#define TOOLS_GPU_DOUBLE_ACCESS_LOG_H_

#include <cstdint>
#include <map>
#include <string_view>

namespace lockstep::gpu_double {

using VectorClock = std::map<int, uint64_t>;  // By stream.

void Merge(VectorClock& into, const VectorClock& other);

// A run of device memory that a launch reads or writes.
struct Access {
  const void* pointer = nullptr;
  size_t bytes = 0;
  bool writes = false;
};

class AccessLog {
 public:
  // Fails the process if `access` conflicts with one that `clock` doesn't cover. `name` must outlive the log.
  void Record(const Access& access, int stream, const VectorClock& clock, std::string_view name);
  void Forget(const void* pointer, size_t bytes);

 private:
  struct Use {
    int stream = -1;
    uint64_t launch = 0;
    std::string_view name;
  };
  struct History {
    Use write;
    std::map<int, Use> reads;  // Each stream's last since the write.
  };
  using Runs = std::map<uintptr_t, History>;

  // Makes a run begin at `address`.
  Runs::iterator Split(uintptr_t address);

  Runs runs_ = {{0, {}}};  // Each lasts until the next begins.
};

}  // namespace lockstep::gpu_double

#endif  // TOOLS_GPU_DOUBLE_ACCESS_LOG_H_
