#include "models/kernels/kernel_choice.h"

#include <ATen/autocast_mode.h>

#include "models/kernels/convolution/winograd_transforms.h"
#include "models/kernels/matmul/matrix.h"

namespace lockstep::models {
namespace {

constexpr int64_t kFewChannels = 16;
// Fewer tiles don't repay the transform of the weights.
constexpr int64_t kLeastWinogradTiles = 32;

// The pairs of an output and a tap that meet a real pixel.
int64_t LiveTaps(const Axis& axis) {
  int64_t live = 0;
  for (int64_t i = 0; i < axis.outputs() * axis.kernel; ++i)
    live += axis.Holds(axis.Pixel(i / axis.kernel, i % axis.kernel)) ? 1 : 0;
  return live;
}

bool SuitsWinograd(const ConvolutionShape& shape) {
  const auto fits = [](const Axis& axis) { return axis.kernel == winograd::kTaps && axis.stride == 1; };
  if (!fits(shape.y) || !fits(shape.x) || shape.filters < kFewChannels) return false;
  const int64_t tiles =
      DivideUp(shape.y.outputs(), winograd::kOutputs) * DivideUp(shape.x.outputs(), winograd::kOutputs);
  return tiles * shape.images >= kLeastWinogradTiles &&
         2 * tiles * winograd::kPoints <= LiveTaps(shape.y) * LiveTaps(shape.x);
}

}  // namespace

const MicroKernel* ChooseMicroKernel() {
  if (!at::autocast::is_autocast_enabled(at::kCPU)) return MicroKernels(/*bfloat16=*/false).data();
  if (at::autocast::get_autocast_dtype(at::kCPU) != at::kBFloat16 || HasMatrixUnit()) return nullptr;
  return MicroKernels(/*bfloat16=*/true).data();
}

ConvolutionChoice ChooseConvolution(const ConvolutionShape& shape, const MicroKernel& kernel) {
  if (shape.channels < kFewChannels && shape.taps() > 1) return {kUnfolded, kernel};
  // Its transforms would magnify bfloat16's errors, and it saves more time than bfloat16 does.
  if (SuitsWinograd(shape)) return {kWinograd, MicroKernels(/*bfloat16=*/false)[0]};
  return {kByTaps, kernel};
}

}  // namespace lockstep::models
