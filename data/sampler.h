#ifndef DATA_SAMPLER_H_
#define DATA_SAMPLER_H_

#include <cstdint>
#include <vector>

namespace lockstep::data {

// A little above this, PyTorch shuffles by another algorithm.
inline constexpr int64_t kMaxSamples = 200'000'000;

// The order of PyTorch's DistributedSampler: a permutation of `count` samples, repeated from its start up to a multiple
// of `replicas`. Replica r takes positions r, r + replicas, ... For `set_epoch`, add the epoch to `seed`.
std::vector<int64_t> EpochOrder(int64_t count, int replicas, uint64_t seed);

}  // namespace lockstep::data

#endif  // DATA_SAMPLER_H_
