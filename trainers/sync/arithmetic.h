#ifndef TRAINERS_SYNC_ARITHMETIC_H_
#define TRAINERS_SYNC_ARITHMETIC_H_

#include <ATen/core/Tensor.h>

// Element by element over contiguous tensors of one length and dtype, each result correctly rounded.
namespace lockstep::trainers {

// Such a tensor has loops of our own, and any other LibTorch's.
inline bool IsCpuFloat(const at::Tensor& tensor) { return tensor.is_cpu() && tensor.scalar_type() == at::kFloat; }

// While one lives, this thread's float32 arithmetic on the CPU uses LibTorch's threads. Otherwise it does not, so that
// a communication thread starts no OpenMP team beside the trainer's.
class OnTrainingThread {
 public:
  OnTrainingThread();
  OnTrainingThread(const OnTrainingThread&) = delete;
  ~OnTrainingThread();

 private:
  bool outer_;
};

// result = (a + b) / divisor, rounded after each. `result` may be `a` or `b`.
void AddAndDivide(const at::Tensor& a, const at::Tensor& b, int divisor, const at::Tensor& result);

inline void Add(const at::Tensor& sum, const at::Tensor& term) { AddAndDivide(sum, term, 1, sum); }

// Adds each term to its sum, on a GPU in one launch.
void AddEach(at::TensorList sums, at::TensorList terms);

void Divide(const at::Tensor& values, int divisor);

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_ARITHMETIC_H_
