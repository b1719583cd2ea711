#include "trainers/checkpoint/checkpoint.h"

#include <algorithm>

#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep::trainers {
namespace {

constexpr char kVersionKey[] = "lockstep_checkpoint_version", kChecksumKey[] = "crc32c", kRunKey[] = "run_id";
constexpr char kPartsKey[] = "parts", kPartKeyOfVersion2[] = "frozen_weights";
constexpr int kVersion = 3;

std::vector<std::string> PartsOf(models::Metadata metadata) {
  return absl::StrSplit(metadata[kPartsKey] + metadata[kPartKeyOfVersion2], ' ', absl::SkipEmpty());
}

// Over all that the file says, the checksum aside.
std::string Checksum(models::Safetensors content, const Blob& file = {}) {
  content.metadata.erase(kChecksumKey);
  absl::crc32c_t crc = absl::ComputeCrc32c(absl::StrJoin(content.metadata, "\n", absl::PairFormatter("=")));
  std::ranges::sort(content.tensors, {}, &models::StoredTensor::name);
  for (const models::StoredTensor& tensor : content.tensors) {
    crc = absl::ExtendCrc32c(crc,
                             absl::StrCat("\n", tensor.name, " ", tensor.dtype, " ", absl::StrJoin(tensor.shape, ",")));
    for (size_t done = 0; done < tensor.bytes.size(); done += kEvictionBytes) {
      const std::string_view piece = tensor.bytes.substr(done, kEvictionBytes);
      crc = absl::ExtendCrc32c(crc, piece);
      file.Evict(piece);
    }
  }
  return absl::StrCat(absl::Hex(static_cast<uint32_t>(crc), absl::kZeroPad8));
}

}  // namespace

models::Safetensors ContentOf(const Checkpoint& checkpoint) {
  models::Safetensors content{checkpoint.tensors, {{kVersionKey, checkpoint.parts.empty() ? "1" : "3"}}};
  if (!checkpoint.parts.empty()) content.metadata[kPartsKey] = absl::StrJoin(checkpoint.parts, " ");
  ForEachFieldOfProgress(checkpoint.progress,
                         [&](const char* key, double value) { content.metadata[key] = ExactText(value); });
  if (!checkpoint.run_id.empty()) content.metadata[kRunKey] = checkpoint.run_id;
  content.metadata[kChecksumKey] = Checksum(content);
  return content;
}

std::string ChecksumOf(const Checkpoint& checkpoint) { return ContentOf(checkpoint).metadata[kChecksumKey]; }

std::vector<std::string> PartsIn(std::string_view file) {
  return PartsOf(models::ParseSafetensors(file).value_or(models::Safetensors()).metadata);
}

void Checkpoint::Evict(std::string_view part) const {
  for (const Blob& file : files) {
    if (part.data() >= file.bytes.data() && part.data() < file.bytes.data() + file.bytes.size()) file.Evict(part);
  }
}

absl::StatusOr<Checkpoint> ParseCheckpoint(const Blob& file) {
  ASSIGN_OR_RETURN(models::Safetensors content, models::ParseSafetensors(file.bytes));
  if (!content.metadata.contains(kChecksumKey)) return Invalid("is not a Lockstep checkpoint.");
  if (const std::string checksum = Checksum(content, file); checksum != content.metadata[kChecksumKey]) {
    return Invalid("is damaged: its content does not match its checksum.");
  }
  if (const std::string& version = content.metadata[kVersionKey];
      version.size() != 1 || version[0] < '1' || version[0] > '0' + kVersion) {
    return absl::UnimplementedError(absl::StrCat("has format version ", version, ", and this Lockstep reads up to ",
                                                 kVersion, ".\nResume with the newer Lockstep that wrote it."));
  }
  Checkpoint checkpoint{.tensors = std::move(content.tensors),
                        .run_id = content.metadata[kRunKey],
                        .parts = PartsOf(content.metadata),
                        .files = {file}};
  content.metadata.try_emplace("weight_sum", content.metadata["samples"]);  // Optional in a checkpoint.
  absl::Status status;
  ForEachFieldOfProgress(checkpoint.progress, [&]<typename Field>(const char* key, Field& field) {
    double value = 0;
    const bool valid = absl::SimpleAtod(content.metadata[key], &value) &&
                       (std::is_floating_point_v<Field> || (value >= 0 && value < 1e15));
    valid ? void(field = value) : status.Update(Invalid("is damaged: it has no valid ", key, "."));
  });
  RETURN_IF_ERROR(status);
  return checkpoint;
}

}  // namespace lockstep::trainers
