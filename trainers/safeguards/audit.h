#ifndef TRAINERS_SAFEGUARDS_AUDIT_H_
#define TRAINERS_SAFEGUARDS_AUDIT_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/packing.h"
#include "trainers/engine/engine.h"
#include "trainers/group.h"
#include "trainers/record/journal.h"
#include "trainers/safeguards/step_check.h"

namespace lockstep::trainers {

// Checks some steps while they are taken. In those, each rank first computes the next rank's replicas, so that none
// waits for another, and then all compare checksums of what they computed, sent and received. Where two computations
// differ, every rank computes that replica once more, and the result that most ranks got is right.
class Audit final : public StepCheck {
 public:
  // Ends this process, which the error convicts. The others go on.
  using Expel = std::function<void(const absl::Status&)>;

  // The references outlive it, and only rank 0 has a `journal`. Without `expel`, a rank that computes wrongly fails the
  // run. `await_checkpoint` runs on all ranks, and returns once none is being written.
  Audit(double fraction, Engine& engine, Group& group, Journal* journal, std::function<absl::Status()> await_checkpoint,
        Expel expel)
      : fraction_(fraction),
        engine_(engine),
        group_(group),
        journal_(journal),
        await_checkpoint_(std::move(await_checkpoint)),
        expel_(std::move(expel)) {}

  // Has the next step audited, whatever its number.
  void Insist() { insists_ = true; }

  // Whether a convicted rank may have spoiled earlier steps, so that the run must go back to a checkpoint.
  bool goes_back() const { return goes_back_; }

  absl::StatusOr<std::optional<Replicas>> BeginStep(Position position) override;
  void BeginTrial(int replica) override { engine_.BeginTrial(replica, buffers_); }
  void Note(int replica) override;
  absl::StatusOr<std::optional<int>> Compare() override;
  // After the trial that Compare has asked for. It never gives OK: the run fails, or is interrupted by the culprit's
  // going.
  absl::Status Judge(int replica);

 private:
  struct Result {
    int rank;
    uint32_t checksum;
  };

  // Adds all ranks' notes to results_, and returns what else each gave.
  absl::StatusOr<std::vector<std::string>> Exchange(const std::string& more);
  absl::Status CheckTransit(const std::vector<std::string>& by_rank) const;
  absl::StatusOr<std::string> DiscardStepsOf(const std::set<int>& culprits);
  std::string Name(int rank) const;
  std::string Unchecked() const;

  const double fraction_;
  Engine& engine_;
  Group& group_;
  Journal* const journal_;
  const std::function<absl::Status()> await_checkpoint_;
  const Expel expel_;
  bool goes_back_ = false;
  bool insists_ = true;
  std::optional<int64_t> first_unchecked_;  // Counted from 1, as is the next.

  int64_t step_ = 0;
  at::Tensor buffers_;
  Packer noted_;
  std::map<int, std::vector<Result>> results_;  // By replica.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SAFEGUARDS_AUDIT_H_
