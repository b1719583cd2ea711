#include "trainers/replica_buffers.h"

#include <ATen/ops/zeros.h>

namespace lockstep::trainers {

ReplicaBuffers::ReplicaBuffers(std::vector<models::NamedTensor> buffers, int sets, at::Device device)
    : buffers_(std::move(buffers)) {
  const auto aligned = [](const at::Tensor& tensor) -> int64_t { return (tensor.nbytes() + 63) / 64 * 64; };
  int64_t total = 0;
  for (const auto& [name, buffer] : buffers_) total += aligned(buffer);
  views_.resize(sets);
  for (std::vector<models::NamedTensor>& views : views_) {
    const at::Tensor& block = blocks_.emplace_back(at::zeros({total}, at::TensorOptions(device).dtype(at::kByte)));
    int64_t offset = 0;
    for (const auto& [name, buffer] : buffers_) {
      const at::Tensor view = block.narrow(0, offset, buffer.nbytes()).view(buffer.scalar_type()).view(buffer.sizes());
      views.push_back({name, view.copy_(buffer.detach())});
      offset += aligned(buffer);
    }
  }
  Use(0);
}

void ReplicaBuffers::Use(int set) {
  if (std::exchange(in_use_, set) == set) return;
  for (size_t i = 0; i < buffers_.size(); ++i) buffers_[i].tensor.set_data(views_[set][i].tensor);
}

}  // namespace lockstep::trainers
