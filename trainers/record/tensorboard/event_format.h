#ifndef TRAINERS_RECORD_TENSORBOARD_EVENT_FORMAT_H_
#define TRAINERS_RECORD_TENSORBOARD_EVENT_FORMAT_H_

#include <bit>
#include <cstdint>
#include <string_view>

#include "absl/crc/crc32c.h"

// An event file is a series of TFRecords: a length, its checksum, one `Event` protocol buffer, and its checksum. The
// few fields that scalars need:
//
//   Event { 1: double wall_time, 2: int64 step, 3: string file_version, 5: Summary, 7: SessionLog }
//   Summary { 1: Value { 1: string tag, 2: float simple_value, 8: Tensor } }
//   Tensor { 1: enum dtype, 4: bytes tensor_content, 5: repeated float float_val, 6: repeated double double_val }
//   SessionLog { 1: enum status }
namespace lockstep::trainers::event_format {

static_assert(std::endian::native == std::endian::little);

enum WireType { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
inline constexpr int kSessionStart = 1;

inline uint32_t Checksum(std::string_view bytes) {
  return std::rotr(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)), 15) + 0xa282ead8U;
}

}  // namespace lockstep::trainers::event_format

#endif  // TRAINERS_RECORD_TENSORBOARD_EVENT_FORMAT_H_
