#include "trainers/engine/replica_buffers.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>

namespace lockstep::trainers {

bool IsBatchNormBuffer(const models::NamedTensor& buffer) {
  return buffer.name.ends_with("running_mean") || buffer.name.ends_with("running_var") ||
         buffer.name.ends_with("num_batches_tracked");
}

bool HasBuffersBesidesBatchNorm(const models::Model& model) {
  return !std::ranges::all_of(model.buffers, IsBatchNormBuffer);
}

ReplicaBuffers::ReplicaBuffers(std::vector<models::NamedTensor> buffers, int sets, at::Device device, bool by_copy)
    : buffers_(std::move(buffers)), by_copy_(by_copy) {
  for (int set = 0; set < sets; ++set) AddSet(device);
  PointAt(0);
}

void ReplicaBuffers::AddSet(at::Device device) {
  const auto aligned = [](const at::Tensor& tensor) -> int64_t { return (tensor.nbytes() + 63) / 64 * 64; };
  int64_t total = 0, offset = 0;
  for (const auto& [name, buffer] : buffers_) total += aligned(buffer);
  const at::Tensor& block = blocks_.emplace_back(at::zeros({total}, at::TensorOptions(device).dtype(at::kByte)));
  std::vector<models::NamedTensor>& views = views_.emplace_back();
  for (const auto& [name, buffer] : buffers_) {
    const at::Tensor view = block.narrow(0, offset, buffer.nbytes()).view(buffer.scalar_type()).view(buffer.sizes());
    views.push_back({name, view.copy_(buffer.detach())});
    offset += aligned(buffer);
  }
}

void ReplicaBuffers::Resize(int sets) {
  Use(0);
  while (std::ssize(blocks_) < sets) AddSet(blocks_[0].device());
  blocks_.resize(sets);
  views_.resize(sets);
}

void ReplicaBuffers::Use(int set) {
  if (set == in_use_) return;
  Store();
  PointAt(set);
  Load();
}

void ReplicaBuffers::PointAt(int set) {
  in_use_ = set;
  if (by_copy_) return;
  for (size_t i = 0; i < buffers_.size(); ++i) buffers_[i].tensor.set_data(views_[set][i].tensor);
}

void ReplicaBuffers::Copy(bool to_model) const {
  if (!by_copy_) return;
  struct Lists {
    std::vector<at::Tensor> own, stored;
  };
  std::map<at::ScalarType, Lists> by_type;  // A GPU copies a list of one type in one kernel.
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const at::Tensor &own = buffers_[i].tensor, &stored = views_[in_use_][i].tensor;
    TORCH_CHECK(own.sizes() == stored.sizes() && own.scalar_type() == stored.scalar_type(), "the buffer ",
                buffers_[i].name,
                " has changed its shape or type since Lockstep was given the module.\nGive it its final ones before.");
    // Autograd may have saved a buffer for a later backward pass, and must not see this write.
    by_type[own.scalar_type()].own.push_back(own.variable_data());
    by_type[own.scalar_type()].stored.push_back(stored);
  }
  for (const auto& [type, lists] : by_type)
    to_model ? at::_foreach_copy_(lists.own, lists.stored) : at::_foreach_copy_(lists.stored, lists.own);
}

}  // namespace lockstep::trainers
