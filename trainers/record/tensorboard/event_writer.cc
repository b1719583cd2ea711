#include "trainers/record/tensorboard/event_writer.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "trainers/record/tensorboard/event_format.h"

namespace lockstep::trainers {
namespace {

namespace fs = std::filesystem;
using namespace event_format;

constexpr std::string_view kFilePrefix = "events.out.tfevents.";
constexpr std::string_view kFileSuffix = ".lockstep";

template <typename T>
void PutFixed(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void PutVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void PutKey(std::string& out, int field, WireType type) { PutVarint(out, field << 3 | type); }

void PutBytes(std::string& out, int field, std::string_view bytes) {
  PutKey(out, field, kBytes);
  PutVarint(out, bytes.size());
  out.append(bytes);
}

void PutWithChecksum(std::string& out, std::string_view bytes) {
  out.append(bytes);
  PutFixed(out, Checksum(bytes));
}

// TensorBoard reads files in the order of their names, so the new one must sort last even if this clock is behind.
fs::path NextFile(const fs::path& folder) {
  int64_t stamp = absl::ToUnixSeconds(absl::Now());
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    int64_t earlier = 0;
    if (absl::SimpleAtoi(absl::StripSuffix(absl::StripPrefix(name, kFilePrefix), kFileSuffix), &earlier)) {
      stamp = std::max(stamp, earlier + 1);
    }
  }
  return folder / absl::StrCat(kFilePrefix, absl::Dec(stamp, absl::kZeroPad10), kFileSuffix);
}

}  // namespace

absl::StatusOr<EventWriter> EventWriter::Open(const fs::path& folder, int64_t first_step) {
  RETURN_IF_ERROR(MakeFolders(folder));
  EventWriter writer(NextFile(folder));
  writer.AddEvent(0, kFileVersion, "brain.Event:2");
  // Every file has a start, since TensorBoard takes only the second and later ones for restarts.
  std::string start;
  PutKey(start, 1, kVarint);
  PutVarint(start, kSessionStart);
  writer.AddEvent(first_step, kSessionLog, start);
  RETURN_IF_ERROR(writer.Flush());
  return writer;
}

void EventWriter::AddScalar(std::string_view tag, int64_t step, double value) {
  std::string scalar;
  PutBytes(scalar, 1, tag);
  PutKey(scalar, 2, kFixed32);
  PutFixed(scalar, static_cast<float>(value));
  std::string summary;
  PutBytes(summary, 1, scalar);
  AddEvent(step, kSummary, summary);
}

absl::Status EventWriter::Flush() {
  if (pending_.empty()) return absl::OkStatus();
  return AppendToFile(file_, std::exchange(pending_, {}));
}

void EventWriter::AddEvent(int64_t step, int field, std::string_view payload) {
  std::string event;
  PutKey(event, kWallTime, kFixed64);
  PutFixed(event, static_cast<double>(absl::GetCurrentTimeNanos()) / 1e9);
  PutKey(event, kStep, kVarint);
  PutVarint(event, step);
  PutBytes(event, field, payload);

  std::string length;
  PutFixed<uint64_t>(length, event.size());
  PutWithChecksum(pending_, length);
  PutWithChecksum(pending_, event);
}

}  // namespace lockstep::trainers
