#ifndef MODELS_KERNELS_KERNEL_CHOICE_H_
#define MODELS_KERNELS_KERNEL_CHOICE_H_

#include "models/kernels/convolution/convolution.h"
#include "models/kernels/matmul/micro_kernel.h"

// Each choice rounds differently, so it depends only on the CPU, the precision and the shapes.
namespace lockstep::models {

// For this thread's autocast setting. Null where matmuls are left to LibTorch.
const MicroKernel* ChooseMicroKernel();

struct ConvolutionChoice {
  const ConvolutionAlgorithm& algorithm;
  const MicroKernel& kernel;
};
ConvolutionChoice ChooseConvolution(const ConvolutionShape& shape, const MicroKernel& kernel);

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_KERNEL_CHOICE_H_
