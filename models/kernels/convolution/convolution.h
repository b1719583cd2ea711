#ifndef MODELS_KERNELS_CONVOLUTION_CONVOLUTION_H_
#define MODELS_KERNELS_CONVOLUTION_CONVOLUTION_H_

#include <cstdint>

#include "models/kernels/matmul/micro_kernel.h"

// Convolutions as matmuls. Images are stored by image, row, column and channel, and weights likewise by filter.
namespace lockstep::models {

// One spatial dimension of a convolution.
struct Axis {
  int64_t input, kernel, stride, padding;

  int64_t outputs() const { return (input + 2 * padding - kernel) / stride + 1; }
  // Under a tap of an output's kernel. It may lie in the padding.
  int64_t Pixel(int64_t output, int64_t tap) const { return output * stride - padding + tap; }
  bool Holds(int64_t pixel) const { return pixel >= 0 && pixel < input; }
  bool valid() const { return stride > 0 && padding >= 0 && input + 2 * padding >= kernel; }
};

struct ConvolutionShape {
  int64_t images, channels, filters;
  Axis y, x;

  int64_t taps() const { return y.kernel * x.kernel; }
  // These three are of one image.
  int64_t output_pixels() const { return y.outputs() * x.outputs(); }
  int64_t input_values() const { return y.input * x.input * channels; }
  int64_t output_values() const { return output_pixels() * filters; }
};

struct Convolution : ConvolutionShape {
  const MicroKernel& kernel;
  const float* input;
  const float* weight;
};

// What a backward pass reads, and what it overwrites. Either of those two may be null.
struct ConvolutionGradients {
  const float* output;
  float* input;
  float* weight;
};

struct ConvolutionAlgorithm {
  void (*forward)(const Convolution&, float* output);
  void (*backward)(const Convolution&, const ConvolutionGradients&);
};

// Each takes any shape, but for Winograd's, which takes a 3x3 kernel with a stride of 1.
extern const ConvolutionAlgorithm kByTaps, kUnfolded, kWinograd;

}  // namespace lockstep::models

#endif  // MODELS_KERNELS_CONVOLUTION_CONVOLUTION_H_
