#include "data/sampler.h"

#include <numeric>
#include <random>
#include <utility>

namespace lockstep::data {

std::vector<int64_t> EpochOrder(int64_t count, int replicas, uint64_t seed) {
  std::vector<int64_t> order((count + replicas - 1) / replicas * replicas);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 generator(static_cast<uint32_t>(seed));  // PyTorch, too, drops the upper half.
  for (int64_t i = 0; i + 1 < count; ++i) {
    std::swap(order[i], order[i + static_cast<uint32_t>(generator()) % static_cast<uint32_t>(count - i)]);
  }
  for (size_t i = count; i < order.size(); ++i) order[i] = order[i - count];
  return order;
}

}  // namespace lockstep::data
