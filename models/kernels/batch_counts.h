#ifndef MODELS_KERNELS_BATCH_COUNTS_H_
#define MODELS_KERNELS_BATCH_COUNTS_H_

#include <ATen/core/Tensor.h>

#include <vector>

namespace lockstep::models {

// While it lives, it collects the counters of this thread's BatchNorm layers, to raise them all in one launch.
class BatchCounts {
 public:
  BatchCounts();
  BatchCounts(const BatchCounts&) = delete;
  ~BatchCounts();

  void Apply();

  // Raises `counter` by one: at the next Apply, or at once if this thread has no BatchCounts.
  static void Count(const at::Tensor& counter);

 private:
  BatchCounts* outer_;
  std::vector<at::Tensor> counters_;
};

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_BATCH_COUNTS_H_
