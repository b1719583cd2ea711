#include "trainers/session/loop.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/sha256.h"
#include "base/status.h"
#include "base/stop_signals.h"
#include "trainers/safeguards/roll_call.h"

namespace lockstep::trainers {
namespace {

// Each rank's message has its stop signal, whether it wants a roll call, its length for the next burst, any disclaimer,
// and its steps. The result has the same for the whole job.
std::string CombineBursts(const std::vector<std::string>& messages) {
  std::vector<Unpacker> by_rank(messages.begin(), messages.end());
  double signal = 0, roll_call = 0, first_length = 0;
  std::string_view disclaimer;
  for (Unpacker& message : by_rank) {
    signal = std::max(signal, message.Take());
    roll_call = std::max(roll_call, message.Take());
    const double length = message.Take();
    if (&message == by_rank.data()) first_length = length;
    disclaimer = std::max(disclaimer, message.TakeText());
  }
  return Packer().Add(signal).Add(roll_call).Add(first_length).AddText(disclaimer).bytes() + TotalSteps(by_rank);
}

}  // namespace

Loop::Loop(const Config& config, Engine& engine, Group& group, Journal* journal, const Progress& start,
           LoopOptions options)
    : config_(config),
      engine_(engine),
      group_(group),
      journal_(journal),
      options_(std::move(options)),
      saver_(group.job(), journal, start.steps_done),
      progress_(start),
      failed_allocations_(FailedAllocations(engine.device())) {
  // A newcomer could not find its place in data that the program deals out, and a lost rank takes its shards along.
  // So such runs restart instead.
  if (group.live() && !options_.plan.open() && engine.sharding() == Sharding::kNone) {
    recovery_.emplace(engine, group,
                      Recovery::Hooks{.save = std::bind_front(&Loop::SaveForNewcomers, this),
                                      .load = std::bind_front(&Loop::LoadAsNewcomer, this),
                                      .regrouped = std::bind_front(&Loop::Regrouped, this)});
  }
  const bool elastic = group.job().environment().elasticity != comm::Elasticity::kNone;
  if (config.audit > 0) {
    audit_.emplace(
        config.audit, engine, group, journal, [this] { return saver_.Wait(); },
        elastic ? Audit::Expel(std::bind_front(&Loop::Expel, this)) : nullptr);
  }
  if (options_.tests_itself) {
    self_test_.emplace(
        config.sync_batchnorm || options_.has_only_own_batches, engine, group.job(),
        SelfTest::Hooks{std::bind_front(&Loop::Disclaim, this),
                        [this] { return journal_ != nullptr ? journal_->TieToStrategy() : absl::OkStatus(); },
                        options_.suspects});
  }
}

Safeguards Loop::safeguards() {
  if (rehearsing_) return {recovery()};
  return {recovery(), audit_ ? &*audit_ : nullptr, self_test_ ? &*self_test_ : nullptr};
}

void Loop::Disclaim(std::string why) {
  if (disclaimer_.empty()) disclaimer_ = std::move(why);
  SkipSelfTest();
}

void Loop::SkipSelfTest() {
  if (self_test_) self_test_->Skip();
}

void Loop::BeginRehearsal() {
  rehearsing_ = true;
  burst_.emplace_back();
}

void Loop::EndRehearsal(const Progress& progress) {
  rehearsing_ = false;
  for (const auto& [name, value, replica] : log().figures) last_figures_[name] = value.Read();
  burst_.clear();
  progress_ = progress;
  steps_saved_ = progress.steps_done;
}

absl::StatusOr<bool> Loop::Next() {
  if (BurstIsOver()) {
    const bool newcomer = group_.job().joining();
    if (!std::exchange(begun_, true)) RETURN_IF_ERROR(Begin());
    if (!newcomer) RETURN_IF_ERROR(SettleBurst());
    if (roll_call_due_ && !Ended()) {
      const auto checkpoint = [this] { return CheckAndSave(); };
      ASSIGN_OR_RETURN(signal_, CallRoll(group_.job(), *recovery_, config_.timeout, checkpoint));
    }
    // The checkpoint stands within the epoch, so that a longer run can go on from it.
    if (progress_.steps_done == length_ && signal_ == 0) RETURN_IF_ERROR(EndEarly(/*step_taken=*/true));
    if (Ended()) return false;
    if (!std::exchange(burst_has_begun_, false)) burst_start_ = Clock::now();
  }
  burst_.emplace_back();
  return true;
}

absl::Status Loop::Settle() {
  if (burst_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(SettleBurst());
  burst_start_ = Clock::now();
  burst_has_begun_ = true;
  return absl::OkStatus();
}

absl::Status Loop::Begin() {
  Packer stops;
  for (const int64_t step : journal_ != nullptr ? journal_->stops() : std::set<int64_t>()) stops.Add(step);
  ASSIGN_OR_RETURN(const std::string told, group_.job().Broadcast(stops.bytes()));
  for (Unpacker steps(told); !steps.empty();) replay_stops_.insert(steps.Take());
  if (!recovery_) return absl::OkStatus();
  roll_call_due_ = true;
  ASSIGN_OR_RETURN(const bool is_in, recovery_->Open(config_.replicas));
  if (!is_in) signal_ = LeaveOnSignal(group_.job());
  return absl::OkStatus();
}

bool Loop::EpochEndsAfter(int64_t steps) const {
  return epoch_ends_ || progress_.epoch_steps + steps == options_.plan.steps();
}

bool Loop::BurstIsOver() const {
  const int64_t steps = std::ssize(burst_);
  const bool follows_checkpoint = options_.leaves_evidence && progress_.steps_done == steps_saved_;
  return steps == 0 || steps >= burst_length_ || follows_checkpoint || EpochEndsAfter(steps) ||
         CheckpointIsDue(progress_.steps_done + steps) || IsBeforeLastStep(progress_.steps_done + steps);
}

absl::Status Loop::SettleBurst() {
  const bool has_steps = !burst_.empty();
  if (has_steps) RETURN_IF_ERROR(EndBurst());
  if (settled_) return absl::OkStatus();
  // A signal leaves no time for an evaluation, so that waits for the resume.
  if (EpochEndsAfter(0) && (signal_ == 0 || !options_.evaluate)) {
    RETURN_IF_ERROR(RecordEpoch());
    RETURN_IF_ERROR(SaveCheckpoint());
  } else if ((has_steps && CheckpointIsDue(progress_.steps_done)) || signal_ != 0) {
    RETURN_IF_ERROR(CheckAndSave());
  }
  if (IsBeforeLastStep(progress_.steps_done) && progress_.steps_done > 0)
    RETURN_IF_ERROR(Save(CheckpointKind::kBeforeLastStep));
  if (has_steps) ForeseeFirstCheckpoint();
  return AskIfSettled();
}

// The saver gets a few seconds' notice, unless the model is so small that even Adam's state would be written at once.
// All ranks do this at one step, as `other_state` may talk to the others.
void Loop::ForeseeFirstCheckpoint() {
  constexpr int64_t kBurstsAhead = 10;
  if (saver_is_told_ || led_by_framework() || replaying() || Ended()) return;
  size_t bytes = 0;
  for (const at::Tensor& parameter : engine_.layout().parameters()) bytes += parameter.nbytes();
  if (3 * bytes < CheckpointSaver::kFewestBytesInBackground) return;
  const auto saves_after = [this](int64_t steps) {
    return EpochEndsAfter(steps) || CheckpointIsDue(progress_.steps_done + steps);
  };
  if (std::ranges::none_of(std::views::iota(int64_t{1}, 1 + kBurstsAhead * burst_length_), saves_after)) return;
  saver_is_told_ = true;
  saver_.Expect(OwnState(engine_, options_.other_state(), group_.job()));
}

bool Loop::HasTakenAllSteps() const {
  return !led_by_framework() && (progress_.epochs_done >= config_.epochs || progress_.steps_done >= length_);
}

bool Loop::Ended() const { return settled_ || signal_ != 0 || HasTakenAllSteps(); }

absl::Status Loop::EndEarly(bool step_taken) {
  if (!step_taken) burst_.pop_back();
  if (!burst_.empty()) RETURN_IF_ERROR(EndBurst());
  return progress_.epoch_steps > 0 && !settled_ ? RecordEpoch() : absl::OkStatus();
}

absl::Status Loop::Conclude(absl::FunctionRef<models::WeightStream()> weights, const Figures& figures) {
  if (group_.job().withdrawn()) return absl::OkStatus();
  RETURN_IF_ERROR(AwaitCheckpoint());
  std::optional<absl::Status> told;
  return Persist([&] {
    return group_.OnFirst([&] {
      if (!told) told = signal_ != 0 ? journal_->Interrupt() : journal_->Finish(weights(), figures);
      return *told;
    });
  });
}

absl::StatusOr<StepTotals> Loop::TotalsOfStep() {
  Packer own;
  PackSteps({&log(), 1}, own);
  std::string totals;
  RETURN_IF_ERROR(Persist([&] {
    ASSIGN_OR_RETURN(totals, group_.job().Combine(own.bytes(), [](const std::vector<std::string>& messages) {
      std::vector<Unpacker> by_rank(messages.begin(), messages.end());
      return TotalSteps(by_rank);
    }));
    return absl::OkStatus();
  }));
  Unpacker step(totals);
  return UnpackTotals(step);
}

void Loop::Exclude(Clock::time_point start) {
  const Clock::time_point now = Clock::now();
  burst_start_ += now - std::max(start, std::exchange(excluded_until_, now));
}

bool Loop::CheckpointIsDue(int64_t steps_done) const {
  if (replaying()) return replay_stops_.contains(steps_done);
  return steps_done == length_ || (config_.checkpoint_every > 0 && steps_done % config_.checkpoint_every == 0);
}

bool Loop::IsBeforeLastStep(int64_t steps_done) const { return options_.leaves_evidence && steps_done == length_ - 1; }

absl::Status Loop::EndBurst() {
  constexpr double kBurstSeconds = 0.2;
  const auto seconds = [this] { return std::chrono::duration<double>(Clock::now() - burst_start_).count(); };
  RETURN_IF_ERROR(CheckKernelsHadRoom());
  RETURN_IF_ERROR(saver_.Poll());
  comm::Job& job = group_.job();
  Packer own;
  PackSteps(burst_, own);
  const double next_length =
      std::clamp(std::floor(kBurstSeconds * burst_.size() / seconds()), 1.0, 4.0 * burst_length_);
  std::string combined;
  RETURN_IF_ERROR(Persist([&] {
    const int signal = recovery_ && !group_.first() ? 0 : StopSignals::Received();
    const Packer news = Packer().Add(signal).Add(recovery_ && WantsRollCall(job)).Add(next_length).AddText(disclaimer_);
    ASSIGN_OR_RETURN(combined, job.Combine(news.bytes() + own.bytes(), CombineBursts));
    return absl::OkStatus();
  }));
  const std::vector<StepLog> burst = std::exchange(burst_, {});
  Unpacker told(combined);
  signal_ = std::max<int>(signal_, told.Take());
  roll_call_due_ = told.Take() != 0;
  burst_length_ = told.Take();
  disclaimer_.clear();
  if (const std::string_view why = told.TakeText(); !why.empty() && journal_ != nullptr)
    RETURN_IF_ERROR(journal_->Disclaim(why));
  progress_.seconds += seconds();
  progress_.wait_seconds += engine_.TakeWaitSeconds();

  std::vector<StepRecord> steps;
  while (steps.size() < burst.size() && (steps.empty() || std::isfinite(steps.back().loss))) {
    const StepTotals totals = UnpackTotals(told);
    if (std::isnan(totals.weight_sum))
      return Persist([&] { return job.Agree(Invalid("a loss's weight must be at least 0.")); });
    steps.push_back({totals.loss(), totals.figures});
    for (const BatchRange& batch : options_.plan.BatchesOf(progress_.epoch_steps))
      progress_.samples += options_.plan.open() ? std::exchange(burst_samples_, 0) : batch.count * config_.replicas;
    progress_.loss_sum += totals.loss_sum;
    progress_.weight_sum += totals.weight_sum;
    ++progress_.epoch_steps;
    ++progress_.steps_done;
  }
  last_figures_ = steps.back().figures;
  if (journal_ != nullptr) RETURN_IF_ERROR(journal_->AddSteps(progress_, steps));
  RETURN_IF_ERROR(AskIfSettled());
  const double loss = steps.back().loss;
  if (std::isfinite(loss) || settled_) return absl::OkStatus();
  return Persist(
      [&] { return job.Agree(Diverged(std::isnan(loss) ? "the loss became NaN at" : "the loss became infinite at")); });
}

absl::Status Loop::AskIfSettled() {
  if (!replaying()) return absl::OkStatus();
  return Persist([this] {
    ASSIGN_OR_RETURN(const std::string told,
                     group_.job().Broadcast(journal_ != nullptr && journal_->settled() ? "yes" : ""));
    settled_ = !told.empty();
    return absl::OkStatus();
  });
}

absl::Status Loop::RecordEpoch() {
  if (progress_.weight_sum == 0 && EpochEndsAfter(0)) {
    return Persist([this] {
      return group_.job().Agree(Invalid(
          "all of an epoch's losses have the weight 0, so it has trained nothing.\nCheck the labels and their mask."));
    });
  }
  RETURN_IF_ERROR(CheckWeights());
  if (options_.evaluate) {
    RETURN_IF_ERROR(Persist([this] {
      ASSIGN_OR_RETURN(last_figures_, options_.evaluate());
      return CheckKernelsHadRoom();
    }));
  }
  if (journal_ != nullptr)
    RETURN_IF_ERROR(journal_->AddEpoch(progress_, options_.learning_rate(position()), last_figures_));
  progress_ = {.epochs_done = progress_.epochs_done + 1, .steps_done = progress_.steps_done};
  epoch_ends_ = false;
  return absl::OkStatus();
}

// Short of memory for its workspace, cuDNN takes another algorithm without a word, and that rounds differently.
absl::Status Loop::CheckKernelsHadRoom() {
  const int64_t before = std::exchange(failed_allocations_, FailedAllocations(engine_.device()));
  if (!config_.deterministic || failed_allocations_ <= before) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "an allocation on the GPU has failed. If it was cuDNN's workspace, cuDNN took another algorithm, which gives "
      "other bits.\nFree the "
      "GPU's memory or lower --batch-size, or accept other bits with --no-deterministic.");
}

// No loss follows the last step to show what it did.
absl::Status Loop::CheckWeights() {
  comm::Job& job = group_.job();
  return Persist([&] {
    RETURN_IF_ERROR(job.Agree(CheckForDrift(engine_, job)));
    const absl::Status finite = CheckFinite(engine_);
    return job.Agree(finite.ok() ? finite : Diverged(absl::StrCat(finite.message(), " by")));
  });
}

// Bad weights must not get into a checkpoint.
absl::Status Loop::CheckAndSave() {
  RETURN_IF_ERROR(CheckWeights());
  return SaveCheckpoint();
}

absl::Status Loop::SaveCheckpoint() {
  if (led_by_framework()) return replaying() ? ShowToReplay({}) : absl::OkStatus();
  steps_saved_ = progress_.steps_done;
  return Save(CheckpointKind::kToResumeFrom);
}

absl::Status Loop::Save(CheckpointKind kind) {
  if (replaying() && kind == CheckpointKind::kBeforeLastStep) return absl::OkStatus();
  saver_is_told_ = true;
  const std::vector<models::NamedTensor> other_state = options_.other_state();
  return Persist([&] {
    ASSIGN_OR_RETURN(const std::vector<models::NamedTensor> own, CollectState(engine_, other_state, group_.job()));
    return replaying() ? ShowToReplay(own) : saver_.Save(progress_, kind, own);
  });
}

absl::Status Loop::ShowToReplay(const std::vector<models::NamedTensor>& own) {
  Packer packer;
  for (const models::NamedTensor& one : own)
    packer.AddText(one.name).AddText(Sha256Of(models::BytesOf(models::ToStored({&one, 1}).tensors[0])));
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank, group_.job().Gather(packer.bytes()));
  std::map<std::string, std::string> digests;
  for (const std::string& message : by_rank) {
    for (Unpacker pairs(message); !pairs.empty();) {
      const std::string name(pairs.TakeText());
      digests[name] = pairs.TakeText();
    }
  }
  return group_.job().Agree(journal_ != nullptr ? journal_->CheckState(progress_, digests) : absl::OkStatus());
}

absl::StatusOr<std::string> Loop::SaveForNewcomers() {
  ASSIGN_OR_RETURN(const std::vector<models::NamedTensor> own,
                   CollectState(engine_, options_.other_state(), group_.job()));
  const models::StoredCopies copies = models::ToStored(own);
  return group_.first() ? Serialize(Checkpoint{progress_, copies.stored.tensors}) : "";
}

absl::Status Loop::LoadAsNewcomer(const std::string& state) {
  const absl::StatusOr<Checkpoint> checkpoint = ParseCheckpoint({.bytes = state});
  RETURN_IF_ERROR(Prefixed(checkpoint.status(), "the state that rank 0 sent "));
  progress_ = checkpoint->progress;
  steps_saved_ = progress_.steps_done;
  saver_is_told_ = true;
  const CheckpointReader reader(*checkpoint);
  RETURN_IF_ERROR(reader.Fill("model/", WithPrefix("model/", engine_.model().parameters)));
  return options_.restore_other_state(reader);
}

absl::Status Loop::Regrouped(const std::vector<comm::Change>& changes, bool admitted, Clock::time_point since) {
  const double seconds = std::chrono::duration<double>(Clock::now() - since).count();
  Exclude(since);
  burst_length_ = 1;
  saver_is_told_ |= admitted;  // The ranks must agree on that.
  roll_call_due_ = true;
  if (admitted && audit_) audit_->Insist();
  for (const auto& [cause, who, why] : changes) {
    if (journal_ == nullptr) break;
    RETURN_IF_ERROR(journal_->AddChange({.step = progress_.steps_done + std::max<int64_t>(1, std::ssize(burst_)),
                                         .event = std::string(NameOf(cause)),
                                         .who = who,
                                         .why = why,
                                         .processes = group_.job().size(),
                                         .seconds = seconds / changes.size()}));
  }
  if (!audit_ || !audit_->goes_back()) return absl::OkStatus();
  // The launcher restarts a job that ends with this code.
  return group_.job().Agree(absl::UnavailableError("an audit has cast doubt on the steps since the last one."));
}

// It throws nothing, as the program might save what it has computed.
void Loop::Expel(const absl::Status& finding) {
  comm::Job& job = group_.job();
  const absl::Status error = Invalid("rank ", job.rank(), " on ", job.hosts()[job.rank()], " ", finding.message());
  if (journal_ != nullptr) journal_->Fail(error);
  job.Withdraw(comm::Change::Cause::kExpelled, std::string(finding.message()));
  comm::ExitWithError(error);
}

absl::Status Loop::Diverged(std::string_view what) const {
  return absl::OutOfRangeError(absl::StrCat(what, " step ", progress_.steps_done, " (epoch ", progress_.epochs_done + 1,
                                            ", step ", progress_.epoch_steps, ").\n", options_.advice));
}

}  // namespace lockstep::trainers
