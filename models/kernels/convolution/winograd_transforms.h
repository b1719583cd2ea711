#ifndef MODELS_KERNELS_CONVOLUTION_WINOGRAD_TRANSFORMS_H_
#define MODELS_KERNELS_CONVOLUTION_WINOGRAD_TRANSFORMS_H_

#include <array>
#include <cstdint>

// The transforms of F(4x4, 3x3). Each maps a square of pixels or taps to a square of 6x6 points, or back by its
// transpose. A square is given by where each of its elements' `channels` floats lie, row by row.
namespace lockstep::models::winograd {

inline constexpr int kTaps = 3, kOutputs = 4, kInputs = 6, kPoints = kInputs * kInputs;

using Square = std::array<float*, kPoints>;

void FromInputs(const Square& pixels, const Square& points, int64_t channels);
// Adds to `pixels`, as the inputs of neighbouring tiles overlap.
void AddToInputs(const Square& points, const Square& pixels, int64_t channels);
void FromTaps(const Square& taps, const Square& points, int64_t channels);
void ToTaps(const Square& points, const Square& taps, int64_t channels);
void FromOutputs(const Square& pixels, const Square& points, int64_t channels);
void ToOutputs(const Square& points, const Square& pixels, int64_t channels);

}  // namespace lockstep::models::winograd

#endif  // MODELS_KERNELS_CONVOLUTION_WINOGRAD_TRANSFORMS_H_
