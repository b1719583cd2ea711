#ifndef TRAINERS_RECORD_RUN_FOLDER_H_
#define TRAINERS_RECORD_RUN_FOLDER_H_

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "trainers/checkpoint/checkpoint.h"
#include "trainers/record/checkpoint_files.h"
#include "trainers/record/record.h"
#include "trainers/record/tensorboard/event_writer.h"
#include "trainers/settings/config.h"

namespace lockstep::trainers {

// Whether a process has the folder as a RunFolder.
bool HasWriter(const std::filesystem::path& run);

// Whether this process sees the very folder that CheckpointSlot::writer has, and not one of the same name on its node.
bool IsWrittenBy(const std::filesystem::path& run, const std::string& writer);

// Lets another process have the folder, though its writer still holds the lock, as a lost node may on NFS. That writer
// fails at its next write.
absl::Status OustWriter(const std::filesystem::path& run);

// The one writer of a run folder. It holds a lock on the folder while it lives.
class RunFolder {
 public:
  // A new folder: `out`, which must not hold anything, or else one below `runs` named after `name` and the time.
  static absl::StatusOr<std::unique_ptr<RunFolder>> Create(const std::filesystem::path& out, const std::string& name);
  static absl::StatusOr<std::unique_ptr<RunFolder>> Open(const std::filesystem::path& path);
  // The newest run that `launch` began before its workers were restarted, in `out` or below `runs`.
  static std::optional<std::filesystem::path> FindLaunch(const std::filesystem::path& out, const std::string& launch);
  // Moves the run in `path` to PATH.old, or PATH.old2 and so on, to make room for a new one.
  static absl::Status SetAside(const std::filesystem::path& path);
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }

  // The newest checkpoint that is whole, or nothing if there never was one. Warns of damaged ones and changes nothing.
  // Refuses one of another run than `run_id`.
  absl::StatusOr<std::optional<Checkpoint>> ReadCheckpoint(const std::string& run_id = "");

  // Starts writing at `progress`. Whatever the logs hold beyond it goes, since it will be computed again.
  // Warns of what they lack before it.
  absl::Status Begin(const Config& config, const Summary& summary, const Progress& progress);
  absl::Status AddSteps(int64_t last_step, std::span<const StepRecord> steps);
  absl::Status AddEpoch(const EpochRecord& epoch, int64_t step);
  // Syncs the logs first, so that they are never behind a checkpoint. `outline` has no tensors yet. Until its commit
  // has returned, this must live, and gets no call of BeginCheckpoint or DiscardAfter.
  absl::StatusOr<CheckpointSlot> BeginCheckpoint(Checkpoint outline, CheckpointKind kind);
  // The newest checkpoint up to `step` is then kept, however many follow it.
  void Clear(int64_t step) { cleared_ = step; }
  // Renames the checkpoints after `step`, and cuts the log of steps back to it.
  absl::Status DiscardAfter(int64_t step);
  absl::Status AddChange(ChangeRecord change);  // Sets its time.
  // Before Begin: how much time a restart from `progress` loses, apart from what earlier changes have lost.
  absl::StatusOr<double> SecondsLostSince(const Progress& progress) const;
  absl::Status WriteSummary(const Summary& summary);

 private:
  RunFolder(std::filesystem::path path, int lock) : path_(std::move(path)), lock_(lock) {}
  static absl::StatusOr<std::unique_ptr<RunFolder>> Lock(const std::filesystem::path& path);
  absl::Status CheckNotOusted() const;
  void DeleteOldCheckpoints(int64_t cleared) const;

  std::filesystem::path path_;
  int lock_;
  std::string token_;                     // What the lock's file holds for as long as this is the writer.
  std::vector<std::string> sound_parts_;  // Of the checkpoint that was last read or written.
  int64_t cleared_ = 0;
  int64_t keep_checkpoints_ = 1;
  std::vector<std::filesystem::path> damaged_;
  std::optional<EventWriter> events_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_RUN_FOLDER_H_
