#ifndef MODELS_KERNELS_KERNEL_NODE_H_
#define MODELS_KERNELS_KERNEL_NODE_H_

#include <ATen/core/Tensor.h>

#include <functional>
#include <initializer_list>
#include <vector>

// How our kernels join autograd's graph. A torch::autograd::Function and autograd's engine would take a quarter of a
// small model's step.
namespace lockstep::models {

// What a kernel's backward pass is given.
struct BackwardInputs {
  at::Tensor gradient;  // Of the output.
  c10::SmallVector<at::Tensor, 6> saved;
  c10::SmallVector<bool, 4> needed;  // By input.
};

// Returns a gradient for each input, which may be undefined where none is needed.
using BackwardFunction = std::function<std::vector<at::Tensor>(const BackwardInputs&)>;

// Returns the fresh `output` as a function of `inputs`. Any of `inputs` and `saved` may be undefined.
at::Tensor Differentiable(const char* name, at::Tensor output, std::initializer_list<at::Tensor> inputs,
                          std::initializer_list<at::Tensor> saved, BackwardFunction backward);

// For a backward pass to call first.
void RefuseSecondDerivative();

// As loss.backward(weight). A graph that is one chain of our kernels, with no hooks in between, is walked directly.
void Backpropagate(const at::Tensor& loss, const at::Tensor& weight);

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_KERNEL_NODE_H_
