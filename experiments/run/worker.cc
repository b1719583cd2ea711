#include "experiments/run/worker.h"

#include <csignal>
#include <cstdio>

#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/status.h"
#include "base/stop_signals.h"
#include "base/text.h"
#include "comm/agent/pinning.h"
#include "experiments/config/config_file.h"
#include "experiments/run/assembly.h"
#include "experiments/run/earlier_run.h"
#include "experiments/run/inputs.h"
#include "experiments/run/pinned_digests.h"
#include "models/architectures.h"
#include "models/io/weights.h"
#include "models/make_model.h"
#include "models/torch_errors.h"
#include "trainers/group.h"
#include "trainers/session/session.h"
#include "trainers/settings/settings.h"
#include "trainers/tasks/classification.h"

namespace lockstep::experiments {
namespace {

using trainers::Facts;

// The usual cause of a result that is worse on several GPUs.
std::string StepSizeText(const Config& config) {
  return absl::StrCat("global batch ", absl::uint128(config.replicas * config.batch_size) * config.accumulate,
                      ", effective learning rate ", config.lr * (config.scale_lr ? config.replicas : 1),
                      config.replicas == 1 ? ""
                      : config.scale_lr    ? absl::StrCat(" (", config.lr, " x ", config.replicas, " replicas)")
                                           : " (not scaled by the replicas)");
}

class Worker {
 public:
  Worker(comm::Job& job, const WorkerOptions& options)
      : job_(job),
        group_(job),
        options_(options),
        request_(options.request),
        first_(job.rank() == 0),
        config_(placement_.config) {}

  absl::StatusOr<int> Run() {
    absl::Status status = models::CatchTorchErrors([this] {
      RETURN_IF_ERROR(SettleConfig());
      ASSIGN_OR_RETURN(const std::string finished, job_.Broadcast(earlier_ && earlier_->finished ? "yes" : ""));
      if (first_ && finished.empty()) Announce();
      RETURN_IF_ERROR(ReadInputs());
      if (!finished.empty()) return LeaveFinishedRun();
      RETURN_IF_ERROR(SettleArithmetic());
      RETURN_IF_ERROR(Prepare());
      RETURN_IF_ERROR(Start());
      RETURN_IF_ERROR(Train());
      task_.reset();  // NCCL can't shut down while a CUDA graph holds its communicator.
      return job_.Leave(signal_ == 0 ? 0 : 128 + signal_);
    });
    if (status.ok()) {
      RETURN_IF_ERROR(pins_.Conclude());
      return signal_;
    }
    if (config_.cuda_graph) task_.reset();  // Nor can it abort. Under a graph, no other thread is sending.
    status = job_.Fail(status);
    session_.Fail(status);
    return status;
  }

 private:
  absl::Status FindEarlierRun(std::string& config_text) {
    ASSIGN_OR_RETURN(origin_, trainers::Origin::Find(FindRun(request_, options_.launch_id)));
    if (!origin_.earlier) return absl::OkStatus();
    ASSIGN_OR_RETURN(earlier_, ReadEarlierRun(origin_, request_, options_.launch.placed()));
    config_text = ToToml(earlier_->config);
    return absl::OkStatus();
  }

  absl::StatusOr<Config> OwnConfig(const std::string& resumed_text) const {
    if (resumed_text.empty()) return NewConfig(request_);
    ASSIGN_OR_RETURN(Config config, ParseConfig(resumed_text, trainers::kConfigFile));
    // Paths and interfaces are each host's own.
    std::error_code ignored;
    if (!std::filesystem::exists(config.data_dir, ignored)) config.data_dir.clear();
    return WithFlags(std::move(config), request_);
  }

  absl::Status SettleConfig() {
    std::string resumed_text;
    RETURN_IF_ERROR(group_.OnFirst([&] { return FindEarlierRun(resumed_text); }));
    ASSIGN_OR_RETURN(resumed_text, job_.Broadcast(std::move(resumed_text)));
    RETURN_IF_ERROR(group_.OnAll([&] {
      ASSIGN_OR_RETURN(const Config config, OwnConfig(resumed_text));
      const Machine machine = options_.survey_machine(config);
      ASSIGN_OR_RETURN(placement_, Place(config, machine, options_.launch));
      cores_ = machine.cores;
      return group_.Prepare(config_, machine.survey, machine.build);
    }));
    Facts facts = trainers::SharedFacts(config_);
    facts["the --trace flag"] = request_.trace.empty() ? "off" : "on";
    return job_.RequireSame(facts);
  }

  // Another launcher may have bound each process to cores of its own.
  absl::StatusOr<int> CoresOfAProcess() {
    if (!options_.launch.foreign()) return cores_ / std::max(placement_.processes_per_node, job_.local_size());
    const std::string own = absl::StrCat(job_.nodes()[job_.rank()], comm::CoreMask());
    ASSIGN_OR_RETURN(const std::vector<std::string> all, job_.AllGather(own));
    return cores_ / std::max<int>(1, std::ranges::count(all, own));
  }

  absl::Status SettleArithmetic() {
    const std::string why_unportable = WhyUnportable(config_, dataset_);
    ASSIGN_OR_RETURN(const int cores, CoresOfAProcess());
    placement_.reasons.clear();
    ChooseThreads(cores, why_unportable, placement_);
    summary_.portable = why_unportable.empty();
    ASSIGN_OR_RETURN(const std::string note, group_.Describe(config_, summary_));
    if (first_) PrintReasons();
    if (first_ && !note.empty()) PrintNote(note);
    return group_.OnFirst([&] {
      ASSIGN_OR_RETURN(pins_, PinnedDigests::For(request_, config_, summary_));
      why_unportable_ = why_unportable;
      return absl::OkStatus();
    });
  }

  // What the run says of the weights that training starts from. Only the first rank has its folder.
  absl::StatusOr<Summary> TrainedBefore() {
    std::optional<RunRecord> run;
    if (earlier_) run = earlier_->record;
    if (first_ && !earlier_ && !config_.init.empty())
      run = RunThatWrote(WeightsFileOf(config_.init), summary_.init_sha256);
    ASSIGN_OR_RETURN(const std::string text, job_.Broadcast(run ? trainers::SummaryJson(run->summary) : ""));
    return text.empty() ? Summary() : trainers::ParseSummary(text, trainers::kSummaryFile);
  }

  absl::Status ReadInputs() {
    if (models::IsModelFile(config_.model)) summary_.model_sha256 = FileSha256(config_.model);
    if (!config_.init.empty()) summary_.init_sha256 = FileSha256(WeightsFileOf(config_.init));
    ASSIGN_OR_RETURN(const Summary trained, TrainedBefore());
    RETURN_IF_ERROR(group_.OnAll([&] {
      ASSIGN_OR_RETURN(dataset_, LoadTrainingData(config_, trained, job_.local_size()));
      return absl::OkStatus();
    }));
    Describe(dataset_, summary_);
    if (first_ && !earlier_) NoteInheritance(config_, trained, dataset_);
    return group_.OnFirst(
        [this] { return earlier_ ? CheckSameInputs(*earlier_, summary_, dataset_.location) : absl::OkStatus(); });
  }

  absl::Status CompareInputs() {
    Facts facts = {{"the data's digest", dataset_.digest}};
    const auto add_file = [&facts](const std::filesystem::path& file, const std::string& sha256) {
      if (!sha256.empty()) facts["the sha256 of " + file.filename().string()] = sha256;
    };
    add_file(config_.model, summary_.model_sha256);
    // Only the first rank needs the file of initial weights.
    ASSIGN_OR_RETURN(const std::string init, job_.Broadcast(summary_.init_sha256));
    if (!init.empty()) add_file(config_.init, summary_.init_sha256.empty() ? init : summary_.init_sha256);
    for (const auto& [name, tensor] : model_.State())
      facts["the shape of " + name] = absl::StrJoin(tensor.sizes(), "x");
    return job_.RequireSame(facts);
  }

  absl::Status LeaveFinishedRun() {
    if (first_) {
      absl::PrintF("%s is already finished, with weights sha256 %s\n", origin_.path().string(),
                   earlier_->record.summary.weights_sha256);
      fflush(stdout);
    }
    return job_.Leave();
  }

  absl::Status Prepare() {
    RETURN_IF_ERROR(group_.OnAll([&] {
      RETURN_IF_ERROR(CheckMemory(config_, dataset_, job_.local_size(), /*training=*/true));
      trainers::PrepareProcess(config_, group_.device());
      ASSIGN_OR_RETURN(model_, BuildModel(config_, dataset_, group_.device(), [this](const at::Tensor& value) {
                         const absl::StatusOr<at::Tensor> all =
                             group_.collectives().Stack(value, "BatchNorm's statistics");
                         TORCH_CHECK(all.ok(), all.status().message());
                         return *all;
                       }));
      return CheckBatches(config_, trainers::PlanOf(config_, dataset_.train.count), model_);
    }));
    RETURN_IF_ERROR(CompareInputs());
    RETURN_IF_ERROR(group_.OnFirst([this] {
      return !earlier_ && models::IsModelFile(config_.model) ? models::CheckNotTracedInEvalMode(config_.model)
                                                             : absl::OkStatus();
    }));
    RETURN_IF_ERROR(group_.OnFirst(
        [this] { return !origin_.checkpoint && !config_.init.empty() ? LoadInitialWeights() : absl::OkStatus(); }));

    RETURN_IF_ERROR(group_.Connect());
    if (!request_.trace.empty()) timeline_.emplace();
    return group_.OnAll([this] {
      task_.emplace(config_, model_, dataset_, group_.collectives(), timeline_ ? &*timeline_ : nullptr);
      return absl::OkStatus();
    });
  }

  void PrintReasons() const {
    for (const std::string& reason : placement_.reasons) absl::PrintF("  auto %s\n", reason);
    fflush(stdout);
  }

  void Announce() const {
    absl::PrintF("%s: %s on %s, %s x batch %d, %s with the %s reduction\n", config_.name, config_.model,
                 config_.dataset, Counted(config_.replicas, "replica"), config_.batch_size, config_.strategy,
                 config_.reduction);
    absl::PrintF("%s\n", StepSizeText(config_));
    absl::PrintF("running on %s (%s) over %s\n", Counted(job_.size(), "process", "processes"), config_.device,
                 group_.plugin().name);
    PrintReasons();
    for (const std::string& note : placement_.notes) PrintNote(note);
    for (const std::string& warning : placement_.warnings) PrintWarning(warning);
    fflush(stdout);
  }

  absl::Status LoadInitialWeights() const {
    ASSIGN_OR_RETURN(const std::vector<models::NamedTensor> weights, models::ReadWeights(WeightsFileOf(config_.init)));
    const absl::StatusOr<std::vector<std::string>> fresh =
        models::LoadWeights(weights, model_, models::Head::kMayBeNew);
    RETURN_IF_ERROR(Prefixed(fresh.status(), config_.init, " "));
    if (!fresh->empty())
      PrintNote(absl::StrCat(config_.init, " is for another number of classes, so ", absl::StrJoin(*fresh, " and "),
                             " start anew."));
    return absl::OkStatus();
  }

  absl::Status DescribeStart() {
    origin_.CarryInto(summary_);
    if (origin_.replay) return absl::OkStatus();
    RETURN_IF_ERROR(pins_.Begin(summary_, why_unportable_));
    for (const std::string& note : dataset_.notes) PrintNote(note);
    if (config_.eval && dataset_.test.count == 0) PrintNote("the data has no test images, so there is no evaluation.");
    summary_.launch = options_.launch_id;
    summary_.automatic = placement_.automatic;
    if (earlier_ && request_.file.empty()) {
      summary_.overridden = earlier_->record.summary.overridden;
      for (const Setting* changed : Differences(earlier_->record.config, config_))
        summary_.overridden.emplace(changed->key, changed->Text(earlier_->record.config));
    } else {
      summary_.overridden = Overridden(config_, request_);
    }
    // A trace that can't be written is found out now, and not after hours of training.
    return request_.trace.empty() ? absl::OkStatus() : AppendToFile(request_.trace, "");
  }

  absl::StatusOr<trainers::Figures> Evaluate() {
    ASSIGN_OR_RETURN(const trainers::Score score, task_->Evaluate(job_));
    return trainers::Figures{{"test_loss", score.loss}, {"test_accuracy", score.accuracy}};
  }

  absl::Status Start() {
    RETURN_IF_ERROR(task_->BroadcastState());
    RETURN_IF_ERROR(group_.OnFirst([this] { return DescribeStart(); }));
    const bool has_other_buffers = trainers::HasBuffersBesidesBatchNorm(model_);
    if (has_other_buffers && config_.cuda_graph && config_.replicas > 1) {
      session_.Disclaim(
          "The model has buffers besides BatchNorm's, and a graph can't be tested for whether they make ddp and "
          "horovod give other bits.");
    }
    trainers::LoopOptions options{
        .plan = task_->plan(),
        .other_state = [this] { return task_->OptimizerState(); },
        .learning_rate = [this](trainers::Position last) { return task_->LearningRateAt(last); },
        .advice = "Lower --lr, or try --warmup-epochs or --clip-norm.",
        .restore_other_state = std::bind_front(&trainers::Classification::RestoreOptimizer, &*task_),
        .tests_itself = has_other_buffers && !config_.cuda_graph};
    if (config_.eval && dataset_.test.count > 0) options.evaluate = [this] { return Evaluate(); };
    std::signal(SIGXFSZ, SIG_IGN);  // A file size limit then gives an error, as a full disk does.
    absl::Status begun = session_.Begin(
        config_, task_->engine(), {.out = request_.out, .restarted = request_.restarted, .since = options_.started},
        std::move(options));
    static const std::unique_ptr<StopSignals> until_the_process_ends = session_.TakeSignals();
    return begun;
  }

  absl::Status Train() {
    trainers::Loop& loop = session_.loop();
    while (true) {
      ASSIGN_OR_RETURN(const bool more, loop.Next());
      if (!more) break;
      ASSIGN_OR_RETURN(loop.log(), task_->Step(loop.position(), loop.safeguards()));
      if (pins_.Wants(loop.steps_done() + 1, task_->plan().steps())) {
        const auto start = std::chrono::steady_clock::now();
        std::string difference =
            pins_.Add(loop.steps_done() + 1, models::DigestOf(models::ToWeightsFile(model_.State())));
        if (!difference.empty()) RETURN_IF_ERROR(session_.AddUnreproduced(std::move(difference)));
        loop.Exclude(start);
      }
    }
    signal_ = loop.signal();
    RETURN_IF_ERROR(WriteTrace());
    return loop.Conclude([this] { return models::ToWeightsFile(model_.State()); }, {});
  }

  absl::Status WriteTrace() {
    if (!timeline_) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        const std::string origin,
        job_.Broadcast(absl::StrCat(std::chrono::nanoseconds(options_.started.time_since_epoch()).count())));
    ASSIGN_OR_RETURN(const std::vector<std::string> events,
                     job_.Gather(timeline_->Events(job_.rank(), std::stoll(origin))));
    if (first_ && timeline_->full())
      PrintNote(absl::StrCat("the trace holds only each rank's first ", trainers::Timeline::kMostSpans, " spans."));
    return group_.OnFirst([&] { return WriteFileAtomically(request_.trace, trainers::TraceFile(events)); });
  }

  comm::Job& job_;
  trainers::Group group_;
  const WorkerOptions& options_;
  const Request& request_;
  const bool first_;

  Placement placement_;
  const Config& config_;
  data::Dataset dataset_;
  models::Model model_;
  std::optional<trainers::Timeline> timeline_;
  std::optional<trainers::Classification> task_;
  trainers::Session session_{group_};
  Summary& summary_ = session_.summary();
  int cores_ = 1;
  int signal_ = 0;

  // The first rank's.
  PinnedDigests pins_;
  std::string why_unportable_;
  trainers::Origin& origin_ = session_.origin();
  std::optional<EarlierRun> earlier_;
};

}  // namespace

absl::StatusOr<int> RunWorker(comm::Job& job, const WorkerOptions& options) { return Worker(job, options).Run(); }

}  // namespace lockstep::experiments
