#ifndef DATA_BATCHES_H_
#define DATA_BATCHES_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>

#include "data/dataset.h"
#include "data/transform.h"

namespace lockstep::data {

struct Batch {
  at::Tensor images;  // float32, NCHW in channels-last memory.
  at::Tensor labels;  // int64.
};

class BatchMaker;

// Makes batches from a data set that stays in the device's memory, or that is read ahead on the host. They have the
// same bits either way, and on every device.
//
// A batch is valid until the next call. For one thread. Like any use of LibTorch, a call may throw c10::Error: when the
// device's memory is full, or a range is outside the epoch or split.
class Batches {
 public:
  // `dataset` must outlive this. With data that stays on a GPU, only this and BeginEpoch copy from the host.
  Batches(const Dataset& dataset, Transform transform, at::Device device);
  Batches(Batches&&) noexcept;
  ~Batches();

  // Makes batches as on a GPU, but on any device, so that a test needs none.
  static Batches WithTensorOperations(const Dataset& dataset, Transform transform, at::Device device);

  // `order` is as EpochOrder gives it, and is copied. `seed` and `epoch` choose the crops and flips.
  void BeginEpoch(std::span<const int64_t> order, int replicas, uint64_t seed, int64_t epoch);

  int64_t samples_per_replica() const { return samples_per_replica_; }

  // `count` of that replica's samples in this epoch, from `first`.
  Batch Train(int replica, int64_t first, int64_t count);

  // Normalized like the training images, and never augmented.
  Batch Test(int64_t first, int64_t count);

 private:
  Batches(const Dataset& dataset, Transform transform, at::Device device, bool tensor_operations);

  const Dataset& dataset_;
  Transform transform_;
  std::unique_ptr<BatchMaker> maker_;
  int replicas_ = 0;
  int64_t samples_per_replica_ = 0;
};

}  // namespace lockstep::data

#endif  // DATA_BATCHES_H_
