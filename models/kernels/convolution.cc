// Convolutions as matmuls, where that beats LibTorch's own.
//
// In channels-last memory a 1x1 convolution is one matmul. A larger kernel on a small map mostly sees padding: of a
// 3x3 kernel on a 2x2 map, the top left output meets only the taps (1,1), (1,2), (2,1) and (2,2). The taps of one
// kernel row are adjacent in the weights, and so are the pixels under them. So that output is the sum of two matmuls,
// of views with one row for each image, and the other five taps cost nothing.

#include <ATen/ops/convolution.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include <algorithm>

#include "lockstep/kernels.h"
#include "models/kernels/gradient_receiver.h"
#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

// With more of the taps on real pixels than this, the many small matmuls are slower than oneDNN's kernels.
constexpr double kMostLiveTaps = 0.72;

// One spatial dimension of a convolution.
struct Axis {
  int64_t input, kernel, stride, padding;

  int64_t outputs() const { return (input + 2 * padding - kernel) / stride + 1; }
  int64_t Pixel(int64_t output, int64_t tap) const { return output * stride - padding + tap; }
  int64_t FirstTap(int64_t output) const { return std::max<int64_t>(0, -Pixel(output, 0)); }
  int64_t EndTap(int64_t output) const { return std::min(kernel, input - Pixel(output, 0)); }
  bool valid() const { return stride > 0 && padding >= 0 && padding < kernel && input + 2 * padding >= kernel; }
  double LiveShare() const {
    int64_t live = 0;
    for (int64_t output = 0; output < outputs(); ++output) live += EndTap(output) - FirstTap(output);
    return static_cast<double>(live) / (outputs() * kernel);
  }
};

// A matrix within a channels-last tensor.
struct Window {
  int64_t offset, rows, columns, row_stride;

  at::Tensor Of(const at::Tensor& tensor) const {
    return tensor.as_strided({rows, columns}, {row_stride, 1}, tensor.storage_offset() + offset);
  }
};

// output += input * weight', or = if `first`.
struct Matmul {
  Window input, weight, output;
  bool first;
};

std::vector<Matmul> Matmuls(const at::Tensor& input, const at::Tensor& weight, const Axis& y, const Axis& x) {
  const int64_t images = input.size(0), channels = input.size(1), filters = weight.size(0);
  if (y.kernel * x.kernel == 1 && y.stride == 1) {
    const int64_t pixels = images * y.input * x.input;
    return {{{0, pixels, channels, channels}, {0, filters, channels, channels}, {0, pixels, filters, filters}, true}};
  }
  std::vector<Matmul> matmuls;
  for (int64_t row = 0; row < y.outputs(); ++row) {
    for (int64_t tap = y.FirstTap(row); tap < y.EndTap(row); ++tap) {
      for (int64_t column = 0; column < x.outputs(); ++column) {
        const int64_t first = x.FirstTap(column), span = (x.EndTap(column) - first) * channels;
        const int64_t pixel = y.Pixel(row, tap) * x.input + x.Pixel(column, first);
        matmuls.push_back({
            .input = {pixel * channels, images, span, y.input * x.input * channels},
            .weight = {(tap * x.kernel + first) * channels, filters, span, y.kernel * x.kernel * channels},
            .output = {(row * x.outputs() + column) * filters, images, filters, y.outputs() * x.outputs() * filters},
            .first = tap == y.FirstTap(row),
        });
      }
    }
  }
  return matmuls;
}

void Multiply(at::Tensor result, const at::Tensor& a, const at::Tensor& b, bool overwrite) {
  overwrite ? at::mm_out(result, a, b) : result.addmm_(a, b);
}

struct MatmulConvolution : torch::autograd::Function<MatmulConvolution> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight, Axis y,
                            Axis x) {
    context->save_for_backward({input, weight});
    context->saved_data["stride"] = y.stride;
    context->saved_data["padding"] = y.padding;
    const at::AutoDispatchBelowADInplaceOrView untracked;
    at::Tensor output =
        at::empty({input.size(0), weight.size(0), y.outputs(), x.outputs()}, input.options(), kChannelsLast);
    for (const Matmul& matmul : Matmuls(input, weight, y, x)) {
      Multiply(matmul.output.Of(output), matmul.input.Of(input), matmul.weight.Of(weight).t(), matmul.first);
    }
    return output;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    RefuseSecondDerivative();
    const variable_list saved = context->get_saved_variables();
    const at::Tensor &input = saved[0], &weight = saved[1];
    const int64_t stride = context->saved_data["stride"].toInt(), padding = context->saved_data["padding"].toInt();
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const at::Tensor gradient = gradients[0].contiguous(kChannelsLast);
    const std::vector<Matmul> matmuls = Matmuls(input, weight, {input.size(2), weight.size(2), stride, padding},
                                                {input.size(3), weight.size(3), stride, padding});
    // Matmuls overlap and leave gaps, unless one covers the whole tensor.
    const auto prepare = [&](at::Tensor& tensor, const Window& window) {
      const bool whole = matmuls.size() == 1 && window.rows * window.columns == tensor.numel();
      if (!whole) tensor.zero_();
      return whole;
    };
    variable_list result(4);
    if (context->needs_input_grad(0)) {
      const bool whole = prepare(result[0] = at::empty_like(input), matmuls[0].input);
      for (const Matmul& matmul : matmuls) {
        Multiply(matmul.input.Of(result[0]), matmul.output.Of(gradient), matmul.weight.Of(weight), whole);
      }
    }
    if (context->needs_input_grad(1)) {
      const bool whole = prepare(result[1] = NewGradientOf(weight), matmuls[0].weight);
      for (const Matmul& matmul : matmuls) {
        Multiply(matmul.weight.Of(result[1]), matmul.output.Of(gradient).t(), matmul.input.Of(input), whole);
      }
    }
    return result;
  }
};

}  // namespace

at::Tensor Convolve(const at::Tensor& input, const at::Tensor& weight, int64_t stride, int64_t padding) {
  if (IsPlainImage(input) && IsPlainImage(weight) && input.size(1) == weight.size(1)) {
    const Axis y{input.size(2), weight.size(2), stride, padding}, x{input.size(3), weight.size(3), stride, padding};
    if (y.valid() && x.valid()) {
      const bool pointwise = y.kernel * x.kernel == 1;
      // A strided 1x1 kernel takes a matmul for each output pixel, which pays only on small maps.
      if (pointwise ? stride == 1 || y.outputs() * x.outputs() <= 16 : y.LiveShare() * x.LiveShare() <= kMostLiveTaps) {
        return MatmulConvolution::apply(input, weight, y, x);
      }
    }
  }
  return at::convolution(input, weight, std::nullopt, stride, padding, 1, false, 0, 1);
}

}  // namespace lockstep::models
