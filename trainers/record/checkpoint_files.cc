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

constexpr size_t kFewestFrozenBytes = size_t{1} << 20;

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

// In pieces, as a copy of a large model and its optimizer may not fit in memory.
absl::Status Write(const fs::path& file, const Checkpoint& checkpoint) {
  std::string header;
  return WriteFileAtomically(file, models::PiecesOf(ContentOf(checkpoint), header));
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

absl::StatusOr<Checkpoint> ReadCheckpointFile(const fs::path& run, const fs::path& file) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Read(file));
  if (checkpoint.frozen_name.empty()) return checkpoint;
  const absl::StatusOr<Checkpoint> frozen = Read(run / kCheckpointFolder / fs::path(checkpoint.frozen_name).filename());
  RETURN_IF_ERROR(Prefixed(frozen.status(), file.string(), " lacks its frozen weights: "));
  checkpoint.tensors.insert(checkpoint.tensors.end(), frozen->tensors.begin(), frozen->tensors.end());
  checkpoint.frozen_file = frozen->file;
  return checkpoint;
}

absl::Status WriteCheckpointFile(const fs::path& run, const fs::path& file, Checkpoint checkpoint,
                                 std::string& sound_frozen_name) {
  Checkpoint frozen{.run_id = checkpoint.run_id};
  std::ranges::copy_if(checkpoint.tensors, std::back_inserter(frozen.tensors), &models::StoredTensor::frozen);
  size_t bytes = 0;
  for (const models::StoredTensor& tensor : frozen.tensors) bytes += tensor.bytes.size();
  if (bytes < kFewestFrozenBytes) return Write(file, checkpoint);
  std::erase_if(checkpoint.tensors, std::mem_fn(&models::StoredTensor::frozen));
  checkpoint.frozen_name = absl::StrCat("frozen-", ChecksumOf(frozen), ".safetensors");
  const fs::path frozen_file = run / kCheckpointFolder / checkpoint.frozen_name;
  if (std::error_code ignored; checkpoint.frozen_name != sound_frozen_name || !fs::exists(frozen_file, ignored))
    RETURN_IF_ERROR(Write(frozen_file, frozen));
  sound_frozen_name = checkpoint.frozen_name;
  return Write(file, checkpoint);
}

void DeleteUnusedFrozenWeights(const fs::path& run) {
  const std::vector<fs::path> frozen = FilesOf(run, "frozen-");
  if (frozen.size() < 2) return;
  std::error_code ignored;
  std::vector<fs::path> checkpoints = FilesOf(run, "step-");
  if (fs::exists(run / kBeforeLastStepFile, ignored)) checkpoints.push_back(run / kBeforeLastStepFile);
  std::set<std::string> used;
  for (const fs::path& checkpoint : checkpoints) {
    const absl::StatusOr<Blob> file = MapFile(checkpoint);
    if (!file.ok()) return;
    used.insert(FrozenNameIn(file->bytes));
  }
  for (const fs::path& file : frozen) {
    if (!used.contains(file.filename())) fs::remove(file, ignored);
  }
}

}  // namespace lockstep::trainers
