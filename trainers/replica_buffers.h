#ifndef TRAINERS_REPLICA_BUFFERS_H_
#define TRAINERS_REPLICA_BUFFERS_H_

#include <ATen/core/Tensor.h>

#include <vector>

#include "lockstep/model.h"

namespace lockstep::trainers {

// Several sets of a model's buffers, such as BatchNorm's statistics. Each set is one block of memory, and the model
// sees one of them at a time.
class ReplicaBuffers {
 public:
  // Each set starts as a copy of `buffers`, and set 0 is in use.
  ReplicaBuffers(std::vector<models::NamedTensor> buffers, int sets, at::Device device);

  void Use(int set);
  bool empty() const { return buffers_.empty(); }
  const at::Tensor& bytes(int set) const { return blocks_[set]; }
  const std::vector<models::NamedTensor>& tensors(int set) const { return views_[set]; }

 private:
  std::vector<models::NamedTensor> buffers_;
  std::vector<at::Tensor> blocks_;
  std::vector<std::vector<models::NamedTensor>> views_;
  int in_use_ = -1;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_REPLICA_BUFFERS_H_
