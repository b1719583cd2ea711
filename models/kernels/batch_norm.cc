// BatchNorm, the residual sum and ReLU in two passes over memory each way, where LibTorch's three operations take six.

#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/batch_norm.h>

#include <algorithm>
#include <cmath>

#include "lockstep/kernels.h"
#include "models/kernels/gradient_receiver.h"
#include "models/kernels/kernel_support.h"

namespace lockstep::models {
namespace {

// Some of a channels-last tensor's rows, of which it has one for each pixel.
struct Rows {
  int64_t begin, end, step;  // In floats.
  int64_t channels;

  int64_t count() const { return (end - begin + step - 1) / step; }
};

Rows RowsOf(const at::Tensor& image) { return {0, image.numel(), image.size(1), image.size(1)}; }

// The threads share out parts whose bounds depend on the shape alone, so the bits don't depend on the threads.
int64_t PartsOf(const Rows& rows) {
  constexpr int64_t kLeastRows = 32, kLeastValues = 1 << 15, kMostParts = 32;
  return std::clamp<int64_t>(std::min(rows.count() / kLeastRows, rows.end / kLeastValues), 1, kMostParts);
}

void ForEachPart(const Rows& rows, const auto& visit) {
  const int64_t parts = PartsOf(rows);
  const auto bound = [&](int64_t part) { return rows.count() * part / parts * rows.step; };
  at::parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part)
      visit(part, Rows{bound(part), bound(part + 1), rows.step, rows.channels});
  });
}

// Two sums for each channel: in float over a few rows, which is quick, and in double over those, which is accurate.
class Sums {
 public:
  explicit Sums(int64_t channels) : channels_(channels), running_(2 * channels), totals_(2 * channels) {}

  // Calls add(part of the rows, its sums).
  static Sums Over(const Rows& rows, const auto& add) {
    std::vector<Sums> parts(PartsOf(rows), Sums(0));
    ForEachPart(rows, [&](int64_t part, const Rows& some) { add(some, parts[part] = Sums(rows.channels)); });
    std::vector<double>& totals = parts[0].totals_;
    for (size_t part = 1; part < parts.size(); ++part)
      std::ranges::transform(totals, parts[part].totals_, totals.begin(), std::plus());
    return std::move(parts[0]);
  }

  float* first() { return running_.data(); }
  float* second() { return running_.data() + channels_; }
  double First(int64_t channel) const { return totals_[channel]; }
  double Second(int64_t channel) const { return totals_[channels_ + channel]; }

  [[gnu::always_inline]] void EndRow(bool last) {
    constexpr int64_t kRowsInFloat = 32;
    if (++rows_ % kRowsInFloat != 0 && !last) return;
    for (int64_t i = 0; i < 2 * channels_; ++i) totals_[i] += std::exchange(running_[i], 0.0f);
  }

 private:
  int64_t channels_, rows_ = 0;
  std::vector<float> running_;
  std::vector<double> totals_;
};

// Sums x - centre and its square.
LOCKSTEP_VECTORIZED void SumDeviations(Rows rows, const float* x, const float* centre, Sums& sums) {
  float *linear = sums.first(), *square = sums.second();
  for (int64_t at = rows.begin; at < rows.end; at += rows.step) {
#pragma omp simd
    for (int64_t c = 0; c < rows.channels; ++c) {
      const float deviation = x[at + c] - centre[c];
      linear[c] += deviation;
      square[c] += deviation * deviation;
    }
    sums.EndRow(at + rows.step >= rows.end);
  }
}

LOCKSTEP_VECTORIZED void Normalize(Rows rows, const float* x, const float* mean, const float* scale, const float* bias,
                                   const float* residual, bool relu, float* y) {
  const float least = relu ? 0.0f : -INFINITY;
  const std::vector<float> zeros(residual ? 0 : rows.channels);
  for (int64_t at = rows.begin; at < rows.end; at += rows.step) {
    const float* added = residual ? residual + at : zeros.data();
#pragma omp simd
    for (int64_t c = 0; c < rows.channels; ++c) {
      const float value = (x[at + c] - mean[c]) * scale[c] + bias[c] + added[c];
      y[at + c] = value < least ? least : value;  // Keeps a NaN.
    }
  }
}

// Sums g and g * (x - mean). With `y`, the ReLU's output, g is `dy` where y is positive, and is written to `passed`.
LOCKSTEP_VECTORIZED void SumGradients(Rows rows, const float* dy, const float* y, const float* x, const float* mean,
                                      float* passed, Sums& sums) {
  float *plain = sums.first(), *weighted = sums.second();
  for (int64_t at = rows.begin; at < rows.end; at += rows.step) {
    if (y != nullptr) {
#pragma omp simd
      for (int64_t c = 0; c < rows.channels; ++c) {
        const float gradient = dy[at + c];
        passed[at + c] = y[at + c] <= 0 ? 0.0f : gradient;
      }
    }
    const float* g = (y != nullptr ? passed : dy) + at;
#pragma omp simd
    for (int64_t c = 0; c < rows.channels; ++c) {
      plain[c] += g[c];
      weighted[c] += g[c] * (x[at + c] - mean[c]);
    }
    sums.EndRow(at + rows.step >= rows.end);
  }
}

// `dx` may be `g`.
LOCKSTEP_VECTORIZED void InputGradient(Rows rows, const float* g, const float* x, const float* mean,
                                       const float* offset, const float* slope, const float* scale, float* dx) {
  for (int64_t at = rows.begin; at < rows.end; at += rows.step) {
#pragma omp simd
    for (int64_t c = 0; c < rows.channels; ++c) {
      dx[at + c] = (g[at + c] - offset[c] - (x[at + c] - mean[c]) * slope[c]) * scale[c];
    }
  }
}

// Finds the batch's mean and 1 / deviation, and moves the running statistics towards them.
void Measure(const Rows& rows, const float* x, const BatchNormState& state, float* mean, float* inverse) {
  // Squares are taken around the mean of a few rows from all over the batch, so that they don't cancel.
  const Rows few{0, rows.end, std::max<int64_t>(1, rows.count() / 16) * rows.step, rows.channels};
  Sums sample(rows.channels);
  SumDeviations(few, x, x, sample);
  for (int64_t c = 0, samples = few.count(); c < rows.channels; ++c) mean[c] = x[c] + sample.First(c) / samples;
  const Sums sums = Sums::Over(rows, [&](const Rows& part, Sums& own) { SumDeviations(part, x, mean, own); });

  float *running_mean = FloatsOf(state.running_mean), *running_var = FloatsOf(state.running_var);
  const double share = 1.0 / rows.count(), unbiased = rows.count() / (rows.count() - 1.0);
  for (int64_t c = 0; c < rows.channels; ++c) {
    const double shift = sums.First(c) * share;
    const double variance = std::max(sums.Second(c) * share - shift * shift, 0.0);
    mean[c] += shift;
    inverse[c] = 1 / std::sqrt(variance + state.epsilon);
    running_mean[c] += state.momentum * (mean[c] - running_mean[c]);
    running_var[c] += state.momentum * (variance * unbiased - running_var[c]);
  }
}

std::vector<float> Times(const at::Tensor& a, const at::Tensor& b) {
  std::vector<float> product(a.numel());
  std::transform(FloatsOf(a), FloatsOf(a) + a.numel(), FloatsOf(b), product.begin(), std::multiplies());
  return product;
}

std::vector<at::Tensor> Backward(const BackwardInputs& in) {
  const at::Tensor &input = in.saved[0], &weight = in.saved[1], &inverse = in.saved[4], &output = in.saved[5];
  const at::Tensor gradient = in.gradient.contiguous(kChannelsLast);
  const at::Tensor d_input = NewFloats(input.sizes()), d_weight = NewGradientOf(weight),
                   d_bias = NewGradientOf(in.saved[2]);
  // What gets through the ReLU is the residual's gradient. Without a residual it need not be kept.
  const at::Tensor passed = !output.defined() ? gradient : in.needed[3] ? NewFloats(input.sizes()) : d_input;
  const Rows rows = RowsOf(input);
  const float *x = FloatsOf(input), *mean = FloatsOf(in.saved[3]), *inverses = FloatsOf(inverse);
  const Sums sums = Sums::Over(rows, [&](const Rows& part, Sums& own) {
    SumGradients(part, FloatsOf(gradient), FloatsOf(output), x, mean, FloatsOf(passed), own);
  });
  float *d_weights = FloatsOf(d_weight), *d_biases = FloatsOf(d_bias);
  std::vector<float> offset(rows.channels), slope(rows.channels);
  const double share = 1.0 / rows.count();
  for (int64_t c = 0; c < rows.channels; ++c) {
    d_biases[c] = sums.First(c);
    d_weights[c] = sums.Second(c) * inverses[c];
    offset[c] = sums.First(c) * share;
    slope[c] = sums.Second(c) * inverses[c] * inverses[c] * share;
  }
  const std::vector<float> scale = Times(weight, inverse);
  ForEachPart(rows, [&](int64_t, const Rows& part) {
    InputGradient(part, FloatsOf(passed), x, mean, offset.data(), slope.data(), scale.data(), FloatsOf(d_input));
  });
  return {d_input, d_weight, d_bias, in.needed[3] ? passed : at::Tensor()};
}

at::Tensor FusedBatchNorm(const at::Tensor& input, const BatchNormState& state, bool training,
                          const at::Tensor& residual, bool relu) {
  const Rows rows = RowsOf(input);
  const at::Tensor mean = training ? NewFloats({rows.channels}) : state.running_mean;
  const at::Tensor inverse = NewFloats({rows.channels});
  if (training) {
    Measure(rows, FloatsOf(input), state, FloatsOf(mean), FloatsOf(inverse));
  } else {
    std::transform(FloatsOf(state.running_var), FloatsOf(state.running_var) + rows.channels, FloatsOf(inverse),
                   [&](float variance) { return 1 / std::sqrt(variance + state.epsilon); });
  }
  const std::vector<float> scale = Times(Readable(state.weight), inverse);
  const at::Tensor bias = Readable(state.bias), output = NewFloats(input.sizes());
  ForEachPart(rows, [&](int64_t, const Rows& part) {
    Normalize(part, FloatsOf(input), FloatsOf(mean), scale.data(), FloatsOf(bias), FloatsOf(residual), relu,
              FloatsOf(output));
  });
  return Differentiable("BatchNorm", output, {input, state.weight, state.bias, residual},
                        {input, state.weight, state.bias, mean, inverse, relu ? output : at::Tensor()}, Backward);
}

}  // namespace

at::Tensor BatchNorm(const at::Tensor& input, const BatchNormState& state, bool training, const at::Tensor& residual,
                     Activation activation) {
  const bool fits = IsPlainImage(input) && IsPlainFloat(state.weight) && input.size(1) == state.weight.numel() &&
                    (!residual.defined() || (IsPlainImage(residual) && residual.sizes() == input.sizes()));
  if (fits && (training ? input.numel() > input.size(1) : !at::GradMode::is_enabled()))
    return FusedBatchNorm(input, state, training, residual, activation == Activation::kRelu);
  return AddAndActivate(at::batch_norm(input, state.weight, state.bias, state.running_mean, state.running_var, training,
                                       state.momentum, state.epsilon, /*cudnn_enabled=*/true),
                        residual, activation);
}

}  // namespace lockstep::models
