#include "trainers/record/tensorboard/event_reader.h"

#include <optional>

#include "base/status.h"
#include "trainers/record/tensorboard/event_format.h"

namespace lockstep::trainers {
namespace {

using namespace event_format;

constexpr size_t kChecksumSize = sizeof(uint32_t);
constexpr size_t kHeadSize = sizeof(uint64_t) + kChecksumSize;

template <typename T>
T Fixed(std::string_view bytes) {
  T value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(value));
  return value;
}

bool ChecksumFollows(std::string_view bytes, size_t size) {
  return Checksum(bytes.substr(0, size)) == Fixed<uint32_t>(bytes.substr(size));
}

// Goes through the fields of a protocol buffer, up to its end or to the first that is malformed.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool Next() {
    if (rest_.empty()) return false;
    const uint64_t key = TakeVarint();
    const uint64_t type = key & 7;
    number = key >> 3;
    integer = type == kVarint || type == kBytes ? TakeVarint() : 0;
    const uint64_t size = type == kBytes ? integer : type == kFixed64 ? 8 : type == kFixed32 ? 4 : 0;
    if (size > rest_.size()) return false;
    bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }

  uint64_t number = 0;
  uint64_t integer = 0;
  std::string_view bytes;

 private:
  uint64_t TakeVarint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) break;
    }
    return value;
  }

  std::string_view rest_;
};

// TensorFlow 2 writes a scalar as a tensor of one number.
std::optional<double> NumberInTensor(std::string_view tensor) {
  constexpr uint64_t kFloat = 1, kDouble = 2;
  uint64_t type = 0;
  std::string_view content;
  for (Fields field(tensor); field.Next();) {
    if (field.number == 1) type = field.integer;
    if (field.number >= 4 && field.number <= 6) content = field.bytes;
  }
  if (type == kFloat && content.size() == sizeof(float)) return Fixed<float>(content);
  if (type == kDouble && content.size() == sizeof(double)) return Fixed<double>(content);
  return std::nullopt;
}

void AddScalar(std::string_view value, int64_t step, std::vector<Scalar>& scalars) {
  std::string_view tag;
  std::optional<double> number;
  for (Fields field(value); field.Next();) {
    if (field.number == 1) tag = field.bytes;
    if (field.number == 2 && field.bytes.size() == sizeof(float)) number = Fixed<float>(field.bytes);
    if (field.number == 8) number = NumberInTensor(field.bytes);
  }
  if (number) scalars.push_back({std::string(tag), step, *number});
}

void ReadEvent(std::string_view event, std::vector<Scalar>& scalars) {
  int64_t step = 0;
  std::string_view summary, session;
  for (Fields field(event); field.Next();) {
    if (field.number == kStep) step = static_cast<int64_t>(field.integer);
    if (field.number == kSummary) summary = field.bytes;
    if (field.number == kSessionLog) session = field.bytes;
  }
  for (Fields field(session); field.Next();) {
    if (field.number != 1 || field.integer != kSessionStart) continue;
    std::erase_if(scalars, [&](const Scalar& scalar) { return scalar.step >= step; });
  }
  for (Fields field(summary); field.Next();) {
    if (field.number == 1) AddScalar(field.bytes, step, scalars);
  }
}

}  // namespace

bool IsEventFile(std::string_view bytes) {
  return bytes.size() >= kHeadSize && ChecksumFollows(bytes, sizeof(uint64_t));
}

absl::StatusOr<bool> ReadScalars(std::string_view bytes, std::vector<Scalar>& scalars) {
  for (std::string_view rest = bytes; !rest.empty();) {
    if (rest.size() < kHeadSize + kChecksumSize) return false;
    const auto size = Fixed<uint64_t>(rest);
    const bool has_sound_head = IsEventFile(rest);
    if (has_sound_head && size > rest.size() - kHeadSize - kChecksumSize) return false;
    if (!has_sound_head || !ChecksumFollows(rest.substr(kHeadSize), size)) {
      return Invalid("is damaged: the event at byte ", bytes.size() - rest.size(),
                     " fails its checksum.\nCopy it anew.");
    }
    ReadEvent(rest.substr(kHeadSize, size), scalars);
    rest.remove_prefix(kHeadSize + size + kChecksumSize);
  }
  return true;
}

}  // namespace lockstep::trainers
