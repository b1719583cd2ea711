#ifndef TRAINERS_SYNC_CHECKSUM_H_
#define TRAINERS_SYNC_CHECKSUM_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "absl/crc/crc32c.h"

namespace lockstep::trainers {

// Extends a CRC-32C by a tensor's values, in memory order, which spares channels-last weights a copy. It waits for the
// device.
inline uint32_t Checksum(const at::Tensor& tensor, uint32_t before = 0) {
  at::Tensor values = tensor.detach().cpu();
  if (!values.is_non_overlapping_and_dense()) values = values.contiguous();
  const std::string_view bytes(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t(before), bytes));
}

// For a long one-dimensional tensor. A GPU first adds up its bits in columns, which spares it a copy to the host.
inline uint32_t QuickChecksum(const at::Tensor& values) {
  if (values.is_cpu()) return Checksum(values);
  constexpr int64_t kColumns = 1021;
  const at::ScalarType bits = values.element_size() == 2 ? at::kShort : at::kInt;
  const at::Tensor words = values.view(bits);
  const int64_t rows = words.numel() / kColumns;
  const at::Tensor sums = words.slice(0, 0, rows * kColumns).view({rows, kColumns}).sum(0, /*keepdim=*/false, bits);
  return Checksum(words.slice(0, rows * kColumns), Checksum(sums));
}

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_CHECKSUM_H_
