#ifndef TRAINERS_ENGINE_REPLICA_BUFFERS_H_
#define TRAINERS_ENGINE_REPLICA_BUFFERS_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "lockstep/model.h"

namespace lockstep::trainers {

bool IsBatchNormBuffer(const models::NamedTensor& buffer);
// Whether training may depend on buffers, which ddp shares among replicas and horovod does not.
bool HasBuffersBesidesBatchNorm(const models::Model& model);

// Several sets of a model's buffers, such as BatchNorm's statistics. Each set is one block of memory, and the model
// sees one of them at a time.
class ReplicaBuffers {
 public:
  // Each set starts as a copy of `buffers`, and set 0 is in use. The model's tensors become views of the set in use,
  // unless `by_copy`: then they keep their own memory, so that torch::save and torch::load work on them.
  ReplicaBuffers(std::vector<models::NamedTensor> buffers, int sets, at::Device device, bool by_copy);

  void Use(int set);
  // Set 0 stays, and is in use. New sets are copies of it.
  void Resize(int sets);
  // Call Store before reading the set in use through the accessors below, and Load after writing it.
  void Store() const { Copy(/*to_model=*/false); }
  void Load() const { Copy(/*to_model=*/true); }

  bool empty() const { return buffers_.empty(); }
  int in_use() const { return in_use_; }
  const at::Tensor& bytes(int set) const { return blocks_[set]; }
  const std::vector<models::NamedTensor>& tensors(int set) const { return views_[set]; }

 private:
  void AddSet(at::Device device);
  void Copy(bool to_model) const;
  void PointAt(int set);

  std::vector<models::NamedTensor> buffers_;
  bool by_copy_;
  std::vector<at::Tensor> blocks_;
  std::vector<std::vector<models::NamedTensor>> views_;
  int in_use_ = 0;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_ENGINE_REPLICA_BUFFERS_H_
