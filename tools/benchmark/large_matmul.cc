// Prints the most FLOP/s that one thread of Lockstep's own matmul reaches on large matrices.

#include <ATen/Parallel.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "models/kernels/matmul/float_buffer.h"
#include "models/kernels/matmul/matmul.h"

int main() {
  namespace models = lockstep::models;
  constexpr int64_t kSize = 1152, kValues = kSize * kSize, kTries = 40;
  at::set_num_threads(1);
  const models::FloatBuffer memory(3 * kValues);
  for (int64_t i = 0; i < 3 * kValues; ++i) memory.data()[i] = static_cast<float>(i % 1009) / 1009;
  const auto matrix = [&](int64_t i) { return models::Matrix::Dense(memory.data() + i * kValues, kSize, kSize); };
  double best = 0;
  for (int64_t i = 0; i < kTries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    models::Multiply(models::MicroKernels(/*bfloat16=*/false)[0], matrix(0), matrix(1), matrix(2));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2 * kSize * kValues / taken.count());
  }
  std::cout << best << '\n';
}
