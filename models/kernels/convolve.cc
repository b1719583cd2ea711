#include <ATen/ops/convolution.h>

#include "lockstep/kernels.h"
#include "models/kernels/gradient_receiver.h"
#include "models/kernels/kernel_choice.h"
#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

at::Tensor ConvolveBy(const ConvolutionChoice& choice, const ConvolutionShape& shape, const at::Tensor& input,
                      const at::Tensor& weight) {
  const at::Tensor output = NewFloats({shape.images, shape.filters, shape.y.outputs(), shape.x.outputs()});
  choice.algorithm.forward({shape, choice.kernel, FloatsOf(input), FloatsOf(Readable(weight))}, FloatsOf(output));
  return Differentiable("Convolve", output, {input, weight}, {input, weight}, [=](const BackwardInputs& in) {
    const at::Tensor &input = in.saved[0], &weight = in.saved[1], gradient = in.gradient.contiguous(kChannelsLast);
    std::vector<at::Tensor> results(2);
    if (in.needed[0]) results[0] = NewFloats(input.sizes());
    if (in.needed[1]) results[1] = NewGradientOf(weight);
    choice.algorithm.backward({shape, choice.kernel, FloatsOf(input), FloatsOf(weight)},
                              {FloatsOf(gradient), FloatsOf(results[0]), FloatsOf(results[1])});
    return results;
  });
}

}  // namespace

at::Tensor Convolve(const at::Tensor& input, const at::Tensor& weight, int64_t stride, int64_t padding) {
  const MicroKernel* kernel = ChooseMicroKernel();
  if (kernel != nullptr && IsPlainImage(input) && IsPlainImage(weight) && input.size(1) == weight.size(1)) {
    const ConvolutionShape shape{.images = input.size(0),
                                 .channels = input.size(1),
                                 .filters = weight.size(0),
                                 .y = {input.size(2), weight.size(2), stride, padding},
                                 .x = {input.size(3), weight.size(3), stride, padding}};
    if (shape.y.valid() && shape.x.valid()) return ConvolveBy(ChooseConvolution(shape, *kernel), shape, input, weight);
  }
  return at::convolution(input, weight, std::nullopt, stride, padding, 1, false, 0, 1);
}

}  // namespace lockstep::models
