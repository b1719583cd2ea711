#ifndef TRAINERS_SESSION_CHECKPOINT_SAVER_H_
#define TRAINERS_SESSION_CHECKPOINT_SAVER_H_

#include <atomic>
#include <future>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/job.h"
#include "models/io/weights.h"
#include "trainers/record/journal.h"
#include "trainers/sync/scratch.h"

namespace lockstep::trainers {

// Writes a run's checkpoints, one at a time. Each rank writes its own parts, and once they are all in the folder, rank
// 0 writes the checkpoint that names them. A large one is written from a copy while training goes on, if all ranks have
// room for that. A rank that does not see rank 0's folder sends its parts there, and training waits.
class CheckpointSaver {
 public:
  static constexpr size_t kFewestBytesInBackground = size_t{64} << 20;

  // The references outlive it. `journal` is null except on rank 0. The run starts after step `start`.
  CheckpointSaver(comm::Job& job, Journal* journal, int64_t start) : job_(job), journal_(journal), last_step_(start) {}
  CheckpointSaver(const CheckpointSaver&) = delete;
  ~CheckpointSaver() { GiveUp(); }

  // All ranks make the next two calls.

  // `own` is as from CollectState, and may change once this returns.
  absl::Status Save(const Progress& progress, CheckpointKind kind, const std::vector<models::NamedTensor>& own);
  // Returns when the last checkpoint counts, or with the same error on all ranks.
  absl::Status Wait();

  // Before the first Save: gets the memory for a copy of about these tensors ready, in the background.
  void Expect(const std::vector<models::NamedTensor>& own);
  // Fails if this rank's writing has. It does not wait.
  absl::Status Poll();
  // Before the journal goes. The last checkpoint still counts if the other ranks finish their parts in time.
  void GiveUp();

 private:
  struct Part {
    std::string name;
    std::vector<models::NamedTensor> tensors;
  };
  // What the ranks have settled about a checkpoint.
  struct Plan {
    std::filesystem::path run;
    std::vector<int> without_folder;  // The ranks.
    bool in_background = false;
  };

  absl::StatusOr<std::optional<Plan>> Agree(const std::optional<CheckpointSlot>& slot, std::vector<Part>& parts,
                                            size_t other_bytes);
  bool HasRoomFor(size_t bytes);
  // With `copy`, the result lasts until the next call.
  models::StoredCopies Stage(std::vector<models::NamedTensor> tensors, bool copy);
  absl::Status SendToFirstRank(const Plan& plan, int rank, const std::vector<Part>& parts);
  // Returns false if it has given up.
  bool AwaitFiles(const std::vector<std::filesystem::path>& files) const;
  absl::Status TakeResult(std::shared_future<absl::Status>& work);

  enum class Others { kWriting, kDone, kLost };

  comm::Job& job_;
  Journal* const journal_;
  std::shared_future<absl::Status> writing_, committing_;
  std::atomic<Others> others_ = Others::kWriting;
  int64_t last_step_;
  bool is_progress_ = false;  // Whether the last checkpoint is a later one to resume from than the one before.
  size_t bytes_with_room_ = 0;
  Scratch staging_;  // It is kept, as fresh memory takes several times as long to fill.
  std::future<void> touching_staging_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SESSION_CHECKPOINT_SAVER_H_
