#include "tools/gpu/double/access_log.h"

#include <algorithm>
#include <format>

#include "tools/gpu/double/machine.h"

namespace lockstep::gpu_double {

void Merge(VectorClock& into, const VectorClock& other) {
  for (const auto& [stream, launch] : other) into[stream] = std::max(into[stream], launch);
}

AccessLog::Runs::iterator AccessLog::Split(uintptr_t address) {
  const auto after = runs_.upper_bound(address);
  return runs_.try_emplace(after, address, std::prev(after)->second);
}

void AccessLog::Record(const Access& access, int stream, const VectorClock& clock, std::string_view name) {
  const auto require_before = [&](const Use& earlier, const char* verb) {
    const auto known = clock.find(earlier.stream);
    if (earlier.launch <= (known == clock.end() ? 0 : known->second)) return;
    Fail(std::format("{} on stream {} {} memory that {} on stream {} {}, with no event between.", name, stream,
                     access.writes ? "writes" : "reads", earlier.name, earlier.stream, verb));
  };
  const Use use{stream, clock.at(stream), name};
  const auto begin = reinterpret_cast<uintptr_t>(access.pointer);
  const auto first = Split(begin), last = Split(begin + access.bytes);
  for (auto run = first; run != last; ++run) {
    require_before(run->second.write, "writes");
    if (access.writes) {
      for (const auto& [reader, read] : run->second.reads) require_before(read, "reads");
    } else {
      run->second.reads[stream] = use;
    }
  }
  if (!access.writes || first == last) return;
  runs_.erase(std::next(first), last);
  first->second = {use};
}

void AccessLog::Forget(const void* pointer, size_t bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(pointer);
  const auto first = Split(begin), last = Split(begin + bytes);
  runs_.erase(std::next(first), last);
  first->second = {};
}

}  // namespace lockstep::gpu_double
