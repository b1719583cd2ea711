#ifndef LOCKSTEP_KERNELS_H_
#define LOCKSTEP_KERNELS_H_

#include <ATen/core/Tensor.h>

#include "lockstep/model.h"

// Differentiable operations behind the layers. Each gives what LibTorch's own would, up to rounding, and hands to that
// whatever it has no faster way for. The faster ways can't be differentiated twice.
namespace lockstep::models {

enum class Activation { kNone, kRelu };

// `bias` may be undefined.
at::Tensor Linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias, Activation activation);

// Without a bias.
at::Tensor Convolve(const at::Tensor& input, const at::Tensor& weight, int64_t stride, int64_t padding);

inline constexpr double kBatchNormMomentum = 0.1;
inline constexpr double kBatchNormEpsilon = 1e-5;
struct BatchNormState {
  at::Tensor weight, bias, running_mean, running_var;
  double momentum = kBatchNormMomentum, epsilon = kBatchNormEpsilon;
};

// activation(batch_norm(input) + residual). `residual` may be undefined.
at::Tensor BatchNorm(const at::Tensor& input, const BatchNormState& state, bool training, const at::Tensor& residual,
                     Activation activation);

// Training-mode BatchNorm over the batches of all replicas, which must be of one size.
at::Tensor SyncBatchNorm(const at::Tensor& input, const BatchNormState& state, const ReplicaGather& gather);

at::Tensor MaxPool(const at::Tensor& input, int64_t size, int64_t stride, int64_t padding);

// The mean of each channel of each image, as a matrix.
at::Tensor AverageOverPixels(const at::Tensor& input);

// On the CPU it drops other values than LibTorch's would.
at::Tensor Dropout(const at::Tensor& input, double share, bool training);

// The mean over the batch.
at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& labels);

inline at::Tensor AddAndActivate(at::Tensor fresh, const at::Tensor& residual, Activation activation) {
  if (residual.defined()) fresh.add_(residual);
  if (activation == Activation::kRelu) fresh.relu_();
  return fresh;
}

}  // namespace lockstep::models

#endif  // LOCKSTEP_KERNELS_H_
