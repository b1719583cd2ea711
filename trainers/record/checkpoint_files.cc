#include "trainers/record/checkpoint_files.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "trainers/record/record.h"

namespace lockstep::trainers {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> FilesOf(const fs::path& run, std::string_view kind) {
  std::error_code ignored;
  std::vector<fs::path> files(fs::directory_iterator(run / kCheckpointFolder, ignored), {});
  std::erase_if(files, [kind](const fs::path& file) { return !file.filename().string().starts_with(kind); });
  return files;
}

absl::StatusOr<Checkpoint> Read(const fs::path& file) {
  const absl::StatusOr<Blob> bytes = MapFile(file);
  if (!bytes.ok()) return absl::NotFoundError(bytes.status().message());
  absl::StatusOr<Checkpoint> checkpoint = ParseCheckpoint(*bytes);
  RETURN_IF_ERROR(Prefixed(checkpoint.status(), file.string(), " "));
  return checkpoint;
}

}  // namespace

std::map<int64_t, fs::path> CheckpointsByStep(const fs::path& run) {
  std::map<int64_t, fs::path> files;
  for (const fs::path& file : FilesOf(run, "step-")) {
    int64_t step = 0;
    if (file.extension() == ".safetensors" && absl::SimpleAtoi(absl::StripPrefix(file.stem().string(), "step-"), &step))
      files[step] = file;
  }
  return files;
}

fs::path PathOfPart(const fs::path& run, const std::string& part) {
  return run / kCheckpointFolder / fs::path(part).filename();
}

absl::StatusOr<Checkpoint> ReadCheckpointFile(const fs::path& run, const fs::path& file) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Read(file));
  for (const std::string& name : checkpoint.parts) {
    const absl::StatusOr<Checkpoint> part = Read(PathOfPart(run, name));
    if (!part.ok()) return Invalid(file.string(), " lacks one of its parts: ", part.status().message());
    checkpoint.tensors.insert(checkpoint.tensors.end(), part->tensors.begin(), part->tensors.end());
    checkpoint.files.push_back(part->files[0]);
  }
  return checkpoint;
}

// In pieces, as a copy of a large model and its optimizer may not fit in memory.
absl::Status WriteCheckpointFile(const fs::path& file, const Checkpoint& checkpoint) {
  std::string header;
  return WriteFileAtomically(file, models::PiecesOf(ContentOf(checkpoint), header));
}

void DeleteUnusedParts(const fs::path& run) {
  std::vector<fs::path> parts = FilesOf(run, kFrozenPart);
  std::ranges::move(FilesOf(run, kChangingPart), std::back_inserter(parts));
  if (parts.empty()) return;
  std::error_code ignored;
  std::vector<fs::path> checkpoints = FilesOf(run, "step-");
  if (fs::exists(run / kBeforeLastStepFile, ignored)) checkpoints.push_back(run / kBeforeLastStepFile);
  std::set<std::string> used;
  for (const fs::path& checkpoint : checkpoints) {
    const absl::StatusOr<Blob> file = MapFile(checkpoint);
    if (!file.ok()) return;
    for (std::string& part : PartsIn(file->bytes)) used.insert(std::move(part));
  }
  for (const fs::path& file : parts) {
    if (!used.contains(file.filename())) fs::remove(file, ignored);
  }
}

}  // namespace lockstep::trainers
