#include "data/formats/cifar.h"

#include <deque>

#include "base/status.h"
#include "data/formats/pickle.h"

namespace lockstep::data {
namespace {

using Kind = PickleValue::Kind;

constexpr int64_t kClasses = 10;
constexpr size_t kSide = 32;
constexpr size_t kPlaneBytes = kSide * kSide;
constexpr size_t kImageBytes = 3 * kPlaneBytes;
constexpr size_t kRecordBytes = 1 + kImageBytes;
constexpr size_t kImagesBetweenEvictions = kEvictionBytes / kImageBytes;

Split EmptySplit(std::span<const Blob> batches) {
  Split split = {.height = kSide, .width = kSide, .channels = 3};
  size_t bytes = 0;
  for (const Blob& batch : batches) bytes += batch.bytes.size();
  split.pixels.reserve(bytes);
  return split;
}

// Both versions keep an image as a red, a green and a blue plane.
__attribute__((target_clones("avx2", "default"))) void Interleave(const char* __restrict planes,
                                                                  uint8_t* __restrict out) {
  for (size_t i = 0; i < kPlaneBytes; ++i) {
    out[3 * i] = planes[i];
    out[3 * i + 1] = planes[kPlaneBytes + i];
    out[3 * i + 2] = planes[2 * kPlaneBytes + i];
  }
}

absl::Status Append(const Blob& batch, size_t index, int64_t label, const char* planes, Split& split) {
  if (label < 0 || label >= kClasses) {
    return Invalid(batch.name, " gives image ", index, " the label ", label, ", but the classes are 0 to ",
                   kClasses - 1, ".");
  }
  split.labels.push_back(label);
  split.pixels.resize(++split.count * kImageBytes);
  Interleave(planes, &split.pixels[split.pixels.size() - kImageBytes]);
  if (index % kImagesBetweenEvictions == 0) batch.Evict();
  return absl::OkStatus();
}

// The bytes of a pickled NumPy array of uint8 with a row for each image, or nothing if it is anything else.
std::string_view ImageRows(const PickleValue& array) {
  const auto fits = [](const PickleValue& dtype, const PickleValue& shape) {
    return dtype[1][0].text == "u1" && shape.items.size() == 2 && shape[1].integer == kImageBytes;
  };
  if (array[0].text == "_reconstruct") {  // Its state: version, shape, dtype, whether in Fortran's order, bytes.
    const PickleValue& state = array[2];
    if (fits(state[2], state[1]) && state[3].integer == 0) return state[4].text;
  } else if (array[0].text == "_frombuffer") {  // Protocol 5. Its arguments: bytes, dtype, shape, order.
    const PickleValue& arguments = array[1];
    if (fits(arguments[1], arguments[2]) && arguments[3].text == "C") return arguments[0].text;
  }
  return {};
}

}  // namespace

absl::StatusOr<Split> ParseCifarBinary(std::span<const Blob> batches) {
  Split split = EmptySplit(batches);
  for (const Blob& batch : batches) {
    const size_t count = batch.bytes.size() / kRecordBytes;
    const size_t extra = batch.bytes.size() % kRecordBytes;
    // The format has no header, so only its length and its first label can show that a file is something else.
    if (batch.bytes.empty() || (extra != 0 && (static_cast<uint8_t>(batch.bytes[0]) >= kClasses))) {
      return WrongFormat(batch, "a batch of CIFAR-10's binary version");
    }
    if (extra != 0) return Invalid(batch.name, " is cut short: it ends in the middle of image ", count, ".");
    for (size_t i = 0; i < count; ++i) {
      const char* record = &batch.bytes[i * kRecordBytes];
      RETURN_IF_ERROR(Append(batch, i, static_cast<uint8_t>(record[0]), record + 1, split));
    }
  }
  return split;
}

absl::StatusOr<Split> ParseCifarPickles(std::span<const Blob> batches) {
  Split split = EmptySplit(batches);
  for (const Blob& batch : batches) {
    std::deque<PickleValue> values;
    ASSIGN_OR_RETURN(const PickleValue* root, ParsePickle(batch, values));
    const std::string_view rows = ImageRows(root->Find("data"));
    const PickleValue& labels = root->Find("labels");
    if (rows.empty() || labels.kind != Kind::kSequence) {
      return Invalid(batch.name,
                     " is not a batch of CIFAR-10: that has 'data', a uint8 array of N x 3072, and 'labels', a list.");
    }
    if (rows.size() != labels.items.size() * kImageBytes) {
      return Invalid(batch.name, " holds ", rows.size() / kImageBytes, " images but ", labels.items.size(), " labels.");
    }
    for (size_t i = 0; i < labels.items.size(); ++i) {
      if (labels[i].kind != Kind::kInteger)
        return Invalid(batch.name, " gives image ", i, " a label that is no plain integer.");
      RETURN_IF_ERROR(Append(batch, i, labels[i].integer, &rows[i * kImageBytes], split));
    }
  }
  return split;
}

}  // namespace lockstep::data
