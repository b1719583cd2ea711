#include "data/sampler.h"

#include <algorithm>
#include <bit>
#include <numeric>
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

int64_t LazyOrder::At(int64_t position) {
  if (position >= count_) return LazyOrder(count_, seed_).At(position % count_);
  if (count_ > kMaxSamples) return Permuted(position);
  while (drawn_ <= position) window_.push_back(Draw());
  return window_.end()[position - drawn_];
}

void LazyOrder::ForgetBefore(int64_t position) {
  if (count_ > kMaxSamples) return;
  while (drawn_ < position) Draw(), window_.clear();
  window_.erase(window_.begin(), window_.end() - std::min(std::ssize(window_), drawn_ - position));
}

// One round of EpochOrder's loop.
uint32_t LazyOrder::Draw() {
  const uint32_t here = drawn_++,
                 there = here + static_cast<uint32_t>(generator_()) % static_cast<uint32_t>(count_ - here);
  const auto moved = swapped_.extract(here);
  const uint32_t sample = moved ? moved.mapped() : here;
  return there == here ? sample : std::exchange(swapped_.try_emplace(there, there).first->second, sample);
}

// A Feistel network permutes the numbers below a power of four. It is applied again until the result is a sample.
int64_t LazyOrder::Permuted(int64_t position) const {
  constexpr uint64_t kRounds = 6, kOdd = 0x9e3779b97f4a7c15;
  const int half = (std::bit_width<uint64_t>(count_ - 1) + 1) / 2;
  do {
    uint64_t left = position >> half, right = position - (left << half);
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t mixed = (right + (seed_ * kRounds + round + 1) * kOdd) * kOdd;
      left = std::exchange(right, left ^ (((mixed ^ (mixed >> 32)) * kOdd) >> (64 - half)));
    }
    position = left << half | right;
  } while (position >= count_);
  return position;
}

}  // namespace lockstep::data
