#include "experiments/run/earlier_run.h"

#include "base/status.h"
#include "base/text.h"
#include "experiments/run/inputs.h"

namespace lockstep::experiments {
namespace {

namespace fs = std::filesystem;

absl::Status ReadSettings(const fs::path& path, const Request& request, bool placed, EarlierRun& run) {
  ASSIGN_OR_RETURN(run.record, ReadRun(path));
  ASSIGN_OR_RETURN(run.config, ResumedConfig(run.record, request, placed));
  const Summary& summary = run.record.summary;
  if (RunRecord recovered = run.record; summary.class_names.empty() && run.config.dataset == "numpy" &&
                                        RecoverDescription(recovered, run.config.data_dir))
    run.config.array_layout = recovered.config.array_layout;
  return absl::OkStatus();
}

}  // namespace

std::optional<fs::path> FindRun(const Request& request, const std::string& launch_id) {
  if (!request.resume.empty()) return request.resume;
  if (request.continue_run && !request.out.empty() && trainers::IsRunFolder(request.out)) return request.out;
  // A restart alone must not take over a folder that the first attempt was refused.
  return request.continue_run || request.restarted ? trainers::RunFolder::FindLaunch(request.out, launch_id)
                                                   : std::nullopt;
}

absl::StatusOr<EarlierRun> ReadEarlierRun(trainers::Origin& origin, const Request& request, bool placed) {
  const fs::path& path = origin.path();
  EarlierRun run;
  RETURN_IF_ERROR(ReadSettings(path, request, placed, run));
  if (origin.replay) {
    RETURN_IF_ERROR(origin.ReadCheckpoint());
    return run;
  }
  const Summary& summary = run.record.summary;
  const bool was_finished = summary.status == "finished";
  const int64_t epochs_done = was_finished && run.record.config.max_steps == 0 ? run.record.config.epochs
                              : run.record.epochs.empty()                      ? 0
                                                                               : run.record.epochs.back().epoch;
  if (run.config.epochs < epochs_done) {
    return Invalid("can't resume with epochs = ", run.config.epochs, ": the run is past that, at epoch ", epochs_done,
                   ".");
  }
  const bool has_weights = was_finished && CheckFinalWeights(run.record).ok();
  run.finished = has_weights && run.config.epochs == run.record.config.epochs &&
                 run.config.max_steps == run.record.config.max_steps;
  if (run.finished) return run;
  RETURN_IF_ERROR(origin.ReadCheckpoint());
  if (!was_finished || origin.checkpoint) return run;
  return Invalid(path.string(), " is finished, and has no checkpoint to ",
                 has_weights ? "go on from.\nStart a new run from its weights, with --init="
                             : "restore its missing or damaged weights from.\nTrain a new run with lockstep train ",
                 ShellQuoted((path / (has_weights ? trainers::kWeightsFile : trainers::kConfigFile)).string()));
}

absl::Status CheckSameInputs(const EarlierRun& earlier, const Summary& now, const std::string& data_location) {
  const Summary& then = earlier.record.summary;
  // A stored digest may lack the digits for a sample of the pixels.
  if (then.data_digest != now.data_digest && then.data_digest != now.data_digest.substr(0, 32)) {
    return Invalid("can't resume: the data in ", data_location, " is not what the run trained on (digest ",
                   now.data_digest, ", not ", then.data_digest, ").\nName the run's data with --data-dir.");
  }
  for (const auto& [digest, file] :
       {std::pair(&Summary::model_sha256, earlier.config.model), {&Summary::init_sha256, earlier.config.init}}) {
    if ((then.*digest).empty() || (now.*digest).empty() || then.*digest == now.*digest) continue;
    return Invalid("can't resume: ", file, " is not the file that the run started with (sha256 ", now.*digest, ", not ",
                   then.*digest, ").\nPut that file back, or start a new run.");
  }
  return absl::OkStatus();
}

}  // namespace lockstep::experiments
