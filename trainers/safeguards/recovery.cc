#include "trainers/safeguards/recovery.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "base/status.h"
#include "base/stop_signals.h"
#include "base/text.h"

namespace lockstep::trainers {

absl::StatusOr<bool> Recovery::Open(int replicas) {
  constexpr std::chrono::seconds kLongWait(5);
  comm::Job& job = group_.job();
  ASSIGN_OR_RETURN(buffers_, engine_.GatherBuffers());
  RETURN_IF_ERROR(group_.collectives().Drain());
  if (!job.joining()) {
    RETURN_IF_ERROR(job.Open(group_.GpuId(), replicas));
    return true;
  }
  const auto gives_up = [note_due = Clock::now() + kLongWait]() mutable {
    if (Clock::now() > note_due) {
      PrintNote("this worker is ready, and waits until the run has a replica, a GPU and a node's place for it.");
      note_due = Clock::time_point::max();
    }
    return StopSignals::Received() != 0;
  };
  ASSIGN_OR_RETURN(needs_state_, job.AwaitAdmission(group_.GpuId(), [this] { engine_.Detach(); }, gives_up));
  if (!needs_state_) return false;
  RETURN_IF_ERROR(Recover(Attach(), Clock::now()));
  return true;
}

absl::Status Recovery::Persist(absl::FunctionRef<absl::Status()> work) {
  while (true) {
    const Clock::time_point began = Clock::now();
    absl::Status status = work();
    if (status.ok()) status = Commit();
    if (!group_.job().IsInterruption(status)) return status;
    RETURN_IF_ERROR(Recover(status, began));
  }
}

absl::Status Recovery::Commit() {
  RETURN_IF_ERROR(group_.collectives().Drain());
  return group_.job().Gather("").status();
}

absl::Status Recovery::ShareBuffers() {
  RETURN_IF_ERROR(Persist([this] { return engine_.ShareBuffers(); }));
  buffers_.copy_(engine_.FirstBuffers());
  return absl::OkStatus();
}

// The program may have written to them since the last step.
void Recovery::KeepFirstBuffers() {
  if (group_.first() && buffers_.numel() > 0) buffers_[0].copy_(engine_.FirstBuffers());
}

void Recovery::BeginStep() {
  in_step_ = true;
  step_began_ = Clock::now();
  KeepFirstBuffers();
}

// A round through the hub wakes several threads, which takes as long as a small model's step.
absl::StatusOr<std::vector<std::string>> Recovery::GatherOrInterrupt(std::string own) {
  if (!group_.plugin().atomic_barrier) return group_.job().Gather(std::move(own));
  constexpr std::string_view kLabel = "the commit of a step";
  Collectives& collectives = group_.collectives();
  ASSIGN_OR_RETURN(const std::vector<std::string> sizes,
                   collectives.AllGatherOnHost(Packer().Add(own.size()).bytes(), kLabel));
  for (const std::string& size : sizes) own.resize(std::max<size_t>(own.size(), Unpacker(size).Take()));
  ASSIGN_OR_RETURN(std::vector<std::string> padded, collectives.AllGatherOnHost(std::move(own), kLabel));
  RETURN_IF_ERROR(collectives.Barrier(kLabel));
  if (!group_.first()) padded.clear();
  return padded;
}

absl::Status Recovery::CommitStep(StepLog& log) {
  ASSIGN_OR_RETURN(at::Tensor buffers, engine_.GatherBuffers());
  RETURN_IF_ERROR(group_.collectives().Drain());
  Packer own;
  PackSteps({&log, 1}, own);
  ASSIGN_OR_RETURN(const std::vector<std::string> messages, GatherOrInterrupt(own.bytes()));
  std::vector<Unpacker> by_rank(messages.begin(), messages.end());
  log = JoinSteps(by_rank);
  buffers_ = std::move(buffers);
  in_step_ = false;
  return absl::OkStatus();
}

absl::Status Recovery::Regroup(bool admit) {
  const Clock::time_point began = Clock::now();
  return Recover(TryToRegroup(admit), began);
}

absl::Status Recovery::Recover(absl::Status status, Clock::time_point since) {
  while (group_.job().IsInterruption(status)) status = TryToRegroup(/*admit=*/false);
  RETURN_IF_ERROR(status);
  return hooks_.regrouped(std::exchange(changes_, {}), std::exchange(admitted_, false), since);
}

absl::Status Recovery::TryToRegroup(bool admit) {
  ASSIGN_OR_RETURN(const std::vector<comm::Change> changes, group_.job().Regroup(admit, [this] { engine_.Detach(); }));
  changes_.insert(changes_.end(), changes.begin(), changes.end());
  if (!in_step_) KeepFirstBuffers();
  return Attach();
}

absl::Status Recovery::Attach() {
  RETURN_IF_ERROR(group_.Connect());
  engine_.Attach();
  // A reduction that was cut may have left anything in the gaps between the gradients.
  if (in_step_) std::ranges::for_each(engine_.gradients(), &at::Tensor::zero_);
  RETURN_IF_ERROR(group_.collectives().Broadcast(buffers_, "the broadcast of all replicas' buffers"));
  engine_.SetBuffers(buffers_);
  ASSIGN_OR_RETURN(const std::vector<std::string> needs, group_.job().AllGather(needs_state_ ? "yes" : ""));
  admitted_ = std::ranges::count(needs, "yes") > 0;
  if (admitted_) RETURN_IF_ERROR(SendState());
  RETURN_IF_ERROR(Commit());
  needs_state_ = false;
  return absl::OkStatus();
}

// Through the plugin, which is far faster than the job's own connections. In pieces, so that a GPU has room.
absl::Status Recovery::SendState() {
  constexpr int64_t kPiece = 16 << 20;
  ASSIGN_OR_RETURN(std::string state, hooks_.save());
  ASSIGN_OR_RETURN(const std::string size_text, group_.job().Broadcast(absl::StrCat(state.size())));
  const int64_t size = std::stoll(size_text);
  const bool holds_it = group_.first() || needs_state_;
  state.resize(holds_it ? size : std::min(size, kPiece));
  for (int64_t begin = 0; begin < size; begin += kPiece) {
    const at::Tensor piece = at::from_blob(&state[holds_it ? begin : 0], {std::min(kPiece, size - begin)}, at::kByte);
    const at::Tensor on_device = piece.to(group_.device());
    RETURN_IF_ERROR(group_.collectives().Broadcast(on_device, "the state for newcomers"));
    RETURN_IF_ERROR(group_.collectives().Drain());
    if (needs_state_) piece.copy_(on_device);
  }
  return needs_state_ ? hooks_.load(state) : absl::OkStatus();
}

}  // namespace lockstep::trainers
