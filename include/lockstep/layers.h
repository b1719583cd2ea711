#ifndef LOCKSTEP_LAYERS_H_
#define LOCKSTEP_LAYERS_H_

#include <torch/nn/module.h>

#include "lockstep/kernels.h"
#include "lockstep/model.h"

// Layers with the parameters, names and initial values of PyTorch's, and faster kernels on the CPU.
namespace lockstep::models {

class LinearLayer : public torch::nn::Module {
 public:
  LinearLayer(int64_t inputs, int64_t outputs);
  at::Tensor forward(const at::Tensor& input, Activation activation = Activation::kNone) const;

  at::Tensor weight, bias;
};

// A square convolution with no bias, padded by half its size.
class ConvolutionLayer : public torch::nn::Module {
 public:
  ConvolutionLayer(int64_t inputs, int64_t outputs, int64_t size, int64_t stride = 1);
  at::Tensor forward(const at::Tensor& input) const;

  at::Tensor weight;

 private:
  int64_t stride_;
};

class BatchNormLayer : public torch::nn::Module {
 public:
  // With `gather`, training takes its statistics over all replicas.
  explicit BatchNormLayer(int64_t channels, ReplicaGather gather = {});
  // activation(batch_norm(input) + residual)
  at::Tensor forward(const at::Tensor& input, Activation activation = Activation::kNone,
                     const at::Tensor& residual = {});

 private:
  BatchNormState state_;
  at::Tensor batches_tracked_;
  ReplicaGather gather_;
};

}  // namespace lockstep::models

#endif  // LOCKSTEP_LAYERS_H_
