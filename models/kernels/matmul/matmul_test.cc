// Each micro-kernel against a plain loop in float64, over seeded random shapes and layouts.

#include "models/kernels/matmul/matmul.h"

#include <c10/util/BFloat16.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace lockstep::models {
namespace {

// This CPU's, and the shape of AVX-512's in instructions that any CPU has.
std::vector<MicroKernel> AllKernels() {
  std::vector<MicroKernel> kernels = MicroKernels(false);
  std::ranges::copy(MicroKernels(true), std::back_inserter(kernels));
  kernels.push_back(MakeMicroKernel<PortableIsa<16, 4>>("AVX-512's shape"));
  kernels.push_back(MakeMicroKernel<EmulatedBfloat16<PortableIsa<16, 4>>>("bfloat16 in AVX-512's shape"));
  return kernels;
}

// Between its lines lie NaNs, which must be neither read nor overwritten.
class RandomMatrix {
 public:
  RandomMatrix(int64_t rows, int64_t columns, bool transposed, std::mt19937& random)
      : view{nullptr, rows, columns, 0, nullptr, transposed} {
    view.stride = view.line_length() + random() % 3;
    memory.assign(view.lines() * view.stride, NAN);
    view.data = memory.data();
    if (random() % 2) {
      for (int64_t line = 0; line < view.lines(); ++line) offsets_.push_back(line * view.stride);
      std::ranges::shuffle(offsets_, random);
      view.offsets = offsets_.data();
    }
    for (int64_t line = 0; line < view.lines(); ++line)
      std::generate_n(view.Line(line), view.line_length(), [&] { return random() / 0x1p31 - 1; });
  }

  float& At(int64_t row, int64_t column) const {
    return view.transposed ? view.Line(column)[row] : view.Line(row)[column];
  }
  int64_t Nans() const {
    return std::ranges::count_if(memory, [](float value) { return std::isnan(value); });
  }

  Matrix view;
  std::vector<float> memory;

 private:
  std::vector<int64_t> offsets_;
};

class Matmul : public testing::TestWithParam<int> {};

TEST_P(Matmul, IsThePlainProduct) {
  std::mt19937 random(GetParam());
  // Each dimension in turn is longer than a block.
  const int kind = GetParam() % 4;
  const int64_t rows = 1 + random() % (kind == 1 ? 120 : 8), depth = 1 + random() % (kind == 2 ? 2500 : 40);
  const int64_t columns = kind == 3        ? 1500 + random() % 2000
                          : GetParam() % 3 ? 1 + random() % 80
                                           : 8 + random() % 12 * 8;
  const RandomMatrix left(rows, depth, random() % 2, random), right(depth, columns, random() % 2, random);
  const bool add = random() % 2;
  for (const MicroKernel& kernel : AllKernels()) {
    const auto factor = [&](float value) -> double { return kernel.bfloat16 ? float{c10::BFloat16(value)} : value; };
    std::mt19937 same = random, again = random;
    const RandomMatrix result(rows, columns, false, same), before(rows, columns, false, again);
    Multiply(kernel, left.view, right.view, result.view, add);
    ASSERT_EQ(result.Nans(), before.Nans()) << kernel.name;
    for (int64_t i = 0; i < rows * columns; i += kind == 3 ? 7 : 1) {
      const int64_t row = i / columns, column = i % columns;
      double want = add ? before.At(row, column) : 0;
      for (int64_t term = 0; term < depth; ++term) want += factor(left.At(row, term)) * factor(right.At(term, column));
      ASSERT_NEAR(result.At(row, column), want, 1e-6 + 1e-7 * depth) << kernel.name << " at " << row << ", " << column;
    }
  }
}

// AVX-512's tile and its fused multiply-add, in instructions that any CPU has.
struct LikeAvx512 : PortableIsa<16, 4> {
  static void MultiplyAdd(uint32_t left, const Cells& right, Floats& sum) {
    for (int i = 0; i < kLanes; ++i)
      sum[i] = std::fma(std::bit_cast<float>(left), std::bit_cast<float>(right[i]), sum[i]);
  }
};

TEST_P(Matmul, HasTheSameBitsAtAnyVectorWidth) {
  std::mt19937 random(GetParam());
  const int kind = GetParam() % 3;
  const int64_t rows = 1 + random() % (kind == 0 ? 120 : 8), depth = 1 + random() % (kind == 1 ? 2500 : 70);
  const int64_t columns = 1 + random() % (kind == 2 ? 1500 : 100);
  const RandomMatrix left(rows, depth, random() % 2, random), right(depth, columns, random() % 2, random);
  const auto product = [&](const MicroKernel& kernel) {
    std::vector<float> result(rows * columns, 0.1);
    Multiply(kernel, left.view, right.view, Matrix::Dense(result.data(), rows, columns), GetParam() % 2);
    return result;
  };
  const std::vector<float> widest = product(MakeMicroKernel<LikeAvx512>("like AVX-512"));
  for (const MicroKernel& kernel : MicroKernels(false)) {
    if (kernel.lanes < 8) continue;  // SSE2 has no fused multiply-add.
    ASSERT_EQ(product(kernel), widest) << kernel.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Matmul, testing::Range(0, 80));

TEST(NansAndInfinities, AreKept) {
  const float left[] = {1, std::bit_cast<float>(0x7f800001), 1, INFINITY}, right[] = {1, 1};
  for (const MicroKernel& kernel : AllKernels()) {
    float result[2];
    Multiply(kernel, Matrix::Dense(left, 2, 2), Matrix::Dense(right, 2, 1), Matrix::Dense(result, 2, 1));
    EXPECT_TRUE(std::isnan(result[0])) << kernel.name;
    EXPECT_EQ(result[1], INFINITY) << kernel.name;
  }
}

}  // namespace
}  // namespace lockstep::models
