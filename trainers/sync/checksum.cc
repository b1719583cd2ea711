#include "trainers/sync/checksum.h"

#include <ATen/ops/zeros.h>

#include <cstring>

#include "absl/crc/crc32c.h"
#include "base/vectorized.h"

namespace lockstep::trainers {
namespace {

constexpr int64_t kColumns = 1021;  // A prime, so that a matrix's own columns spread over all of them.

at::Tensor Flattened(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor.detach() : tensor.detach().contiguous();
  return dense.as_strided({dense.numel()}, {1});
}

// LibTorch's sum of integers takes four times as long.
LOCKSTEP_VECTORIZED void AddRows(const char* __restrict bytes, int64_t rows, uint32_t* __restrict sums) {
  for (; rows > 0; --rows, bytes += sizeof(uint32_t) * kColumns) {
#pragma omp simd
    for (int64_t column = 0; column < kColumns; ++column) {
      uint32_t word;
      std::memcpy(&word, bytes + sizeof(word) * column, sizeof(word));
      sums[column] += word;
    }
  }
}

}  // namespace

uint32_t Checksum(const at::Tensor& tensor, uint32_t before) {
  const at::Tensor values = Flattened(tensor).cpu();
  const std::string_view bytes(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t(before), bytes));
}

uint32_t QuickChecksum(const at::Tensor& tensor, uint32_t before) {
  constexpr size_t kFewestBytes = 64 << 10;
  if (tensor.nbytes() < kFewestBytes) return Checksum(tensor, before);
  const at::Tensor values = Flattened(tensor);
  at::Tensor sums;
  int64_t summed = 0;
  if (values.is_cpu()) {
    const int64_t rows = values.nbytes() / (sizeof(uint32_t) * kColumns);
    sums = at::zeros({kColumns}, at::kUInt32);
    AddRows(static_cast<const char*>(values.const_data_ptr()), rows, sums.data_ptr<uint32_t>());
    summed = rows * sums.nbytes();
  } else {
    const at::ScalarType bits = values.element_size() == 1   ? at::kByte
                                : values.element_size() == 2 ? at::kShort
                                                             : at::kInt;
    const at::Tensor words = values.view(bits), rows = words.slice(0, 0, words.numel() / kColumns * kColumns);
    sums = rows.view({-1, kColumns}).sum(0, /*keepdim=*/false, bits);
    summed = rows.nbytes();
  }
  return Checksum(values.view(at::kByte).slice(0, summed), Checksum(sums, before));
}

}  // namespace lockstep::trainers
