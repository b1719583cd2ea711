#ifndef DATA_SAMPLER_H_
#define DATA_SAMPLER_H_

#include <cstdint>
#include <deque>
#include <random>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace lockstep::data {

// A little above this, PyTorch shuffles by another algorithm.
inline constexpr int64_t kMaxSamples = 200'000'000;

// The order of PyTorch's DistributedSampler: a permutation of `count` samples, repeated from its start up to a multiple
// of `replicas`. Replica r takes positions r, r + replicas, ... For `set_epoch`, add the epoch to `seed`.
std::vector<int64_t> EpochOrder(int64_t count, int replicas, uint64_t seed);

// The same order, drawn as it is read, so that memory doesn't limit `count`. Above kMaxSamples it is another
// permutation than PyTorch's.
class LazyOrder {
 public:
  LazyOrder(int64_t count, uint64_t seed) : count_(count), seed_(seed), generator_(static_cast<uint32_t>(seed)) {}

  // `position` is not one that has been forgotten.
  int64_t At(int64_t position);
  void ForgetBefore(int64_t position);

 private:
  uint32_t Draw();
  int64_t Permuted(int64_t position) const;

  const int64_t count_;
  const uint64_t seed_;
  std::mt19937 generator_;
  int64_t drawn_ = 0;
  std::deque<uint32_t> window_;                      // Ends with the last that was drawn.
  absl::flat_hash_map<uint32_t, uint32_t> swapped_;  // The later positions that hold another sample than their own.
};

}  // namespace lockstep::data

#endif  // DATA_SAMPLER_H_
