#include "models/kernels/batch_counts.h"

#include <ATen/ops/_foreach_add.h>

#include <algorithm>
#include <utility>

namespace lockstep::models {
namespace {

thread_local BatchCounts* current = nullptr;

}  // namespace

BatchCounts::BatchCounts() : outer_(std::exchange(current, this)) {}

BatchCounts::~BatchCounts() { current = outer_; }

void BatchCounts::Apply() {
  if (!counters_.empty()) at::_foreach_add_(std::exchange(counters_, {}), 1);
}

void BatchCounts::Count(const at::Tensor& counter) {
  // One launch can't raise a counter twice, as a layer that is used twice needs.
  const auto same = [&](const at::Tensor& other) { return other.is_same(counter); };
  if (current == nullptr || std::ranges::any_of(current->counters_, same)) {
    counter.add_(1);
  } else {
    current->counters_.push_back(counter);
  }
}

}  // namespace lockstep::models
