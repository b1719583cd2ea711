#ifndef TRAINERS_SYNC_CHECKSUM_H_
#define TRAINERS_SYNC_CHECKSUM_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace lockstep::trainers {

// Extends a CRC-32C by a tensor's values, in memory order, which spares channels-last weights a copy. It waits for the
// device.
uint32_t Checksum(const at::Tensor& tensor, uint32_t before = 0);

// Weaker than a CRC of all bytes, but as fast as memory, and it spares a GPU the copy to the host. A large tensor's
// bits are first added up in columns.
uint32_t QuickChecksum(const at::Tensor& tensor, uint32_t before = 0);

// The stronger of the two that the tensor's device can afford in every step.
inline uint32_t AuditChecksum(const at::Tensor& tensor) {
  return tensor.is_cpu() ? Checksum(tensor) : QuickChecksum(tensor);
}

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_CHECKSUM_H_
