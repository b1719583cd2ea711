#ifndef TRAINERS_RECORD_REPLAY_H_
#define TRAINERS_RECORD_REPLAY_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainers/record/journal.h"
#include "trainers/record/progress_display.h"

// `lockstep verify` starts a run's own command again with these variables set. Its rank 0 then has a Replay in place of
// a Recorder, and leaves the verdict in a file, as the command's exit status could mean anything.
namespace lockstep::trainers {

inline constexpr char kReplayRunVariable[] = "LOCKSTEP_VERIFY";
inline constexpr char kReplayStepsVariable[] = "LOCKSTEP_VERIFY_STEPS";
inline constexpr char kVerdictVariable[] = "LOCKSTEP_VERIFY_VERDICT";

// A verdict's text starts with one of these.
inline constexpr std::string_view kVerified = "verified: ", kDiffers = "differs: ", kCantVerify = "can't verify: ";

// Checks a run against its folder, which it only reads: each step's loss, each checkpoint's tensors, and the final
// weights.
class Replay final : public Journal {
 public:
  // `steps` is A:B, A:, :B or A, counted from 1, or empty for all. Fails if the folder alone shows that they can't be
  // verified.
  static absl::StatusOr<std::unique_ptr<Replay>> Open(const std::filesystem::path& run, std::string_view steps);
  // Null unless the variables ask for one.
  static absl::StatusOr<std::unique_ptr<Replay>> FromVariables();

  const std::filesystem::path& run() const { return run_; }
  const Summary& summary() const { return summary_; }
  // The newest checkpoint before the first step to verify, or nothing to start from the first weights.
  absl::StatusOr<std::optional<Checkpoint>> ReadStart() const;
  // Fails if `now` would round differently from the run.
  absl::Status Begin(const Summary& now, const std::optional<ProgressDisplay>& display);

  std::set<int64_t> stops() const override;
  absl::Status AddSteps(const Progress& progress, std::span<const StepRecord> steps) override;
  absl::Status AddEpoch(const Progress&, double, Figures) override { return absl::OkStatus(); }
  absl::Status CheckState(const Progress& progress, const std::map<std::string, std::string>& digests) override;
  bool settled() const override { return settled_; }
  absl::Status Finish(const models::WeightStream& weights, const Figures& figures) override;
  absl::Status Interrupt() override { return absl::OkStatus(); }
  void Fail(const absl::Status& error) override;

 private:
  absl::Status ChooseSteps(std::string_view steps);
  absl::StatusOr<Checkpoint> ReadCheckpoint(int64_t step) const;
  std::string Verdict(const models::WeightStream& weights) const;
  absl::Status Write(const std::string& verdict) const;

  std::filesystem::path run_, verdict_file_;
  Summary summary_;
  std::map<int64_t, double> losses_;
  std::map<int64_t, std::filesystem::path> checkpoints_;
  int64_t start_ = 0, last_ = 0;  // It replays the steps after the one, up to the other.
  bool to_the_end_ = false;       // Of a finished run.
  std::optional<ProgressDisplay> display_;

  int64_t steps_done_ = 0;
  int64_t checkpoints_compared_ = 0;
  std::string difference_;
  bool settled_ = false;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_REPLAY_H_
