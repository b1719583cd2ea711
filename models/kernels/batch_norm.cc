// BatchNorm, the residual sum and ReLU in two passes over memory each way, where LibTorch's three operations take six.

#include <ATen/Parallel.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

#include "lockstep/kernels.h"
#include "models/kernels/gradient_receiver.h"
#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

// Some adjacent channels of a channels-last tensor, which has a row for each pixel.
struct Columns {
  int64_t rows, row_stride, first, count;
};

// Channels are independent, so threads share them out and the bits don't depend on how.
template <typename Body>
void ForColumns(const at::Tensor& image, const Body& body) {
  constexpr int64_t kLine = 16;  // Floats in a cache line.
  const int64_t channels = image.size(1);
  at::parallel_for(0, (channels + kLine - 1) / kLine, 1, [&](int64_t begin, int64_t end) {
    body(Columns{image.numel() / channels, channels, begin * kLine, std::min(end * kLine, channels) - begin * kLine});
  });
}

float* At(const at::Tensor& tensor, const Columns& columns) {
  return tensor.defined() ? tensor.data_ptr<float>() + columns.first : nullptr;
}

// Two sums for each channel: in float over a few rows, which is quick, and in double over those, which is accurate.
class Sums {
 public:
  static constexpr int64_t kRows = 32;

  explicit Sums(int64_t count) : count_(count), running_(2 * count), totals_(2 * count) {}
  float* first() { return running_.data(); }
  float* second() { return running_.data() + count_; }
  double First(int64_t channel) const { return totals_[channel]; }
  double Second(int64_t channel) const { return totals_[count_ + channel]; }

  [[gnu::always_inline]] void EndRow(int64_t row, int64_t rows) {
    if ((row + 1) % kRows != 0 && row + 1 != rows) return;
    for (int64_t i = 0; i < 2 * count_; ++i) totals_[i] += std::exchange(running_[i], 0.0f);
  }

 private:
  int64_t count_;
  std::vector<float> running_;
  std::vector<double> totals_;
};

// Sums x - centre and its square.
LOCKSTEP_VECTORIZED void SumDeviations(Columns columns, const float* x, const float* centre, Sums& sums) {
  float *linear = sums.first(), *square = sums.second();
  for (int64_t row = 0; row < columns.rows; ++row, x += columns.row_stride) {
#pragma omp simd
    for (int64_t c = 0; c < columns.count; ++c) {
      const float deviation = x[c] - centre[c];
      linear[c] += deviation;
      square[c] += deviation * deviation;
    }
    sums.EndRow(row, columns.rows);
  }
}

LOCKSTEP_VECTORIZED void Normalize(Columns columns, const float* x, const float* mean, const float* scale,
                                   const float* bias, const float* residual, bool relu, float* y) {
  const float least = relu ? 0.0f : -INFINITY;
  const std::vector<float> zeros(residual ? 0 : columns.count);
  for (int64_t at = 0; at < columns.rows * columns.row_stride; at += columns.row_stride) {
    const float* added = residual ? residual + at : zeros.data();
#pragma omp simd
    for (int64_t c = 0; c < columns.count; ++c) {
      const float value = (x[at + c] - mean[c]) * scale[c] + bias[c] + added[c];
      y[at + c] = value < least ? least : value;  // Keeps a NaN.
    }
  }
}

// Sums g and g * (x - mean). With `y`, the ReLU's output, g is `dy` where y is positive, and is written to `passed`.
LOCKSTEP_VECTORIZED void SumGradients(Columns columns, const float* dy, const float* y, const float* x,
                                      const float* mean, float* passed, Sums& sums) {
  float *plain = sums.first(), *weighted = sums.second();
  for (int64_t row = 0, at = 0; row < columns.rows; ++row, at += columns.row_stride) {
    if (y != nullptr) {
#pragma omp simd
      for (int64_t c = 0; c < columns.count; ++c) {
        const float gradient = dy[at + c];
        passed[at + c] = y[at + c] <= 0 ? 0.0f : gradient;
      }
    }
    const float* g = (y != nullptr ? passed : dy) + at;
#pragma omp simd
    for (int64_t c = 0; c < columns.count; ++c) {
      plain[c] += g[c];
      weighted[c] += g[c] * (x[at + c] - mean[c]);
    }
    sums.EndRow(row, columns.rows);
  }
}

// `dx` may be `g`.
LOCKSTEP_VECTORIZED void InputGradient(Columns columns, const float* g, const float* x, const float* mean,
                                       const float* offset, const float* slope, const float* scale, float* dx) {
  for (int64_t at = 0; at < columns.rows * columns.row_stride; at += columns.row_stride) {
#pragma omp simd
    for (int64_t c = 0; c < columns.count; ++c) {
      dx[at + c] = (g[at + c] - offset[c] - (x[at + c] - mean[c]) * slope[c]) * scale[c];
    }
  }
}

// Finds the batch's mean and 1 / deviation, and moves the running statistics towards them.
void Measure(const Columns& columns, const float* x, const BatchNormState& state, float* mean, float* inverse) {
  // Squares are taken around the mean of a few rows from all over the batch, so that they don't cancel.
  const int64_t gap = std::max<int64_t>(1, columns.rows / 16), samples = columns.rows / gap;
  Sums sample(columns.count), sums(columns.count);
  SumDeviations({samples, gap * columns.row_stride, columns.first, columns.count}, x, x, sample);
  for (int64_t c = 0; c < columns.count; ++c) mean[c] = x[c] + sample.First(c) / samples;
  SumDeviations(columns, x, mean, sums);

  float *running_mean = At(state.running_mean, columns), *running_var = At(state.running_var, columns);
  const double share = 1.0 / columns.rows, unbiased = columns.rows / (columns.rows - 1.0);
  for (int64_t c = 0; c < columns.count; ++c) {
    const double shift = sums.First(c) * share;
    const double variance = std::max(sums.Second(c) * share - shift * shift, 0.0);
    mean[c] += shift;
    inverse[c] = 1 / std::sqrt(variance + kBatchNormEpsilon);
    running_mean[c] += kBatchNormMomentum * (mean[c] - running_mean[c]);
    running_var[c] += kBatchNormMomentum * (variance * unbiased - running_var[c]);
  }
}

std::vector<float> Times(const float* a, const float* b, int64_t count) {
  std::vector<float> product(count);
  std::transform(a, a + count, b, product.begin(), std::multiplies());
  return product;
}

struct FusedBatchNorm : torch::autograd::Function<FusedBatchNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                            const at::Tensor& bias, const std::optional<at::Tensor>& residual,
                            const BatchNormState* state, bool training, bool relu) {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const at::Tensor mean = training ? at::empty_like(weight) : state->running_mean;
    const at::Tensor inverse = training ? at::empty_like(weight) : state->running_var.add(kBatchNormEpsilon).rsqrt_();
    at::Tensor output = at::empty_like(input);
    ForColumns(input, [&](const Columns& columns) {
      if (training) Measure(columns, At(input, columns), *state, At(mean, columns), At(inverse, columns));
      const std::vector<float> scale = Times(At(weight, columns), At(inverse, columns), columns.count);
      Normalize(columns, At(input, columns), At(mean, columns), scale.data(), At(bias, columns),
                residual ? At(*residual, columns) : nullptr, relu, At(output, columns));
    });
    context->save_for_backward({input, weight, bias, mean, inverse, relu ? output : at::Tensor()});
    context->saved_data["residual"] = residual.has_value();
    return output;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    RefuseSecondDerivative();
    const variable_list saved = context->get_saved_variables();
    const at::Tensor &input = saved[0], &weight = saved[1], &mean = saved[3], &inverse = saved[4], &output = saved[5];
    const bool has_residual = context->saved_data["residual"].toBool();
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const at::Tensor gradient = gradients[0].contiguous(kChannelsLast);
    const at::Tensor d_input = at::empty_like(input), d_weight = NewGradientOf(weight),
                     d_bias = NewGradientOf(saved[2]);
    // What gets through the ReLU is the residual's gradient. Without a residual it need not be kept.
    const at::Tensor passed = !output.defined() ? gradient : has_residual ? at::empty_like(input) : d_input;
    ForColumns(input, [&](const Columns& columns) {
      Sums sums(columns.count);
      SumGradients(columns, At(gradient, columns), At(output, columns), At(input, columns), At(mean, columns),
                   At(passed, columns), sums);
      const float* inverses = At(inverse, columns);
      float *d_weights = At(d_weight, columns), *d_biases = At(d_bias, columns);
      std::vector<float> offset(columns.count), slope(columns.count);
      const double share = 1.0 / columns.rows;
      for (int64_t c = 0; c < columns.count; ++c) {
        d_biases[c] = sums.First(c);
        d_weights[c] = sums.Second(c) * inverses[c];
        offset[c] = sums.First(c) * share;
        slope[c] = sums.Second(c) * inverses[c] * inverses[c] * share;
      }
      InputGradient(columns, At(passed, columns), At(input, columns), At(mean, columns), offset.data(), slope.data(),
                    Times(At(weight, columns), inverses, columns.count).data(), At(d_input, columns));
    });
    return {d_input, d_weight, d_bias, has_residual ? passed : at::Tensor(), {}, {}, {}};
  }
};

}  // namespace

at::Tensor BatchNorm(const at::Tensor& input, const BatchNormState& state, bool training, const at::Tensor& residual,
                     Activation activation) {
  const bool fits = IsPlainImage(input) && IsPlainFloat(state.weight) && input.size(1) == state.weight.numel() &&
                    (!residual.defined() || (IsPlainImage(residual) && residual.sizes() == input.sizes()));
  if (fits && (training ? input.numel() > input.size(1) : !at::GradMode::is_enabled())) {
    return FusedBatchNorm::apply(input, state.weight, state.bias,
                                 residual.defined() ? std::optional(residual) : std::nullopt, &state, training,
                                 activation == Activation::kRelu);
  }
  return AddAndActivate(at::batch_norm(input, state.weight, state.bias, state.running_mean, state.running_var, training,
                                       kBatchNormMomentum, kBatchNormEpsilon, /*cudnn_enabled=*/true),
                        residual, activation);
}

}  // namespace lockstep::models
