#include "trainers/api/batch_rows.h"

#include <ATen/ops/empty.h>

namespace lockstep::trainers {

data::LazyOrder& BatchRows::OrderOf(int64_t epoch) {
  return orders_.try_emplace(epoch, count_, OrderSeed(config_, epoch)).first->second;
}

at::Tensor BatchRows::Of(Position position) {
  if (plan_.open()) return at::empty({config_.batch_size, config_.replicas}, at::kLong).zero_();
  const BatchRange batch = plan_.BatchesOf(position.step)[0];
  data::LazyOrder& order = OrderOf(position.epoch);
  at::Tensor rows = at::empty({batch.count, config_.replicas}, at::kLong);
  auto* const values = rows.mutable_data_ptr<int64_t>();
  for (int64_t i = 0; i < rows.numel(); ++i) values[i] = order.At(batch.first * config_.replicas + i);
  return rows;
}

void BatchRows::ForgetBefore(Position position) {
  if (plan_.open()) return;
  orders_.erase(orders_.begin(), orders_.lower_bound(position.epoch));
  OrderOf(position.epoch).ForgetBefore(position.step * config_.batch_size * config_.replicas);
}

}  // namespace lockstep::trainers
