#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/run/assembly.h"
#include "experiments/run/inputs.h"
#include "experiments/run/request.h"
#include "models/io/weights.h"
#include "models/torch_errors.h"
#include "tools/cli/commands.h"
#include "tools/cli/machine.h"
#include "tools/cli/setting_flags.h"
#include "trainers/tasks/evaluation.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;

void PrintScore(const trainers::Score& score, const data::Dataset& dataset) {
  absl::PrintF("%d test images  loss %.6f  accuracy %.2f%%\n\n%8s %9s  %s\n", dataset.test.count, score.loss,
               100 * score.accuracy, "images", "accuracy", "class");
  for (int64_t label = 0; label < dataset.classes; ++label) {
    const int64_t images = score.images[label];
    absl::PrintF("%8d %9s  %s\n", images,
                 images == 0 ? "-" : absl::StrFormat("%.2f%%", 100.0 * score.hits[label] / images),
                 label < std::ssize(dataset.class_names) ? dataset.class_names[label] : absl::StrCat(label));
  }
}

absl::Status Test(const Config& config, const fs::path& weights_file,
                  const std::optional<experiments::RunRecord>& run) {
  ASSIGN_OR_RETURN(const std::vector<models::NamedTensor> weights, models::ReadWeights(weights_file));
  ASSIGN_OR_RETURN(const data::Dataset dataset, experiments::LoadTestData(config, run));
  for (const std::string& note : dataset.notes) PrintNote(note);
  RETURN_IF_ERROR(experiments::CheckMemory(config, dataset, /*processes=*/1, /*training=*/false));
  const at::Device device(config.device == "cuda" ? "cuda:0" : "cpu");
  trainers::PrepareProcess(config, device);
  ASSIGN_OR_RETURN(const models::Model model, experiments::BuildModel(config, dataset, device, {}));
  RETURN_IF_ERROR(
      Prefixed(models::LoadWeights(weights, model, models::Head::kMustFit).status(), weights_file.string(), " "));
  data::Batches batches(dataset, {.normalize = config.normalize}, device);
  ASSIGN_OR_RETURN(const std::unique_ptr<comm::Job> alone, comm::Job::Join(std::nullopt));
  const trainers::Autocast autocast(device, trainers::PrecisionOf(config));
  ASSIGN_OR_RETURN(const trainers::Score score, trainers::Evaluate(model, dataset, batches, *alone));
  PrintScore(score, dataset);
  return absl::OkStatus();
}

// Other code may take the same weights, and compute something else.
absl::Status CheckModelFile(const experiments::RunRecord& run) {
  if (run.summary.model_sha256.empty()) return absl::OkStatus();
  const std::string sha256 = experiments::FileSha256(run.config.model);
  if (sha256.empty() || sha256 == run.summary.model_sha256) return absl::OkStatus();
  return Invalid(run.config.model, " is not the file that ", run.folder.string(),
                 " trained.\nPut that file back, or name the model to test with --model.");
}

// Stands in for the run that made loose weights. Their normalization and classes are those of the experiment's own
// data.
absl::StatusOr<std::optional<experiments::RunRecord>> RunOfExperiment(const experiments::Request& request,
                                                                      const Config& tested) {
  ASSIGN_OR_RETURN(Config trained, experiments::NewConfig({.file = request.file}));
  if (!tested.normalize && trained.dataset != "image-folder") return std::nullopt;
  const bool is_public = trained.dataset != "image-folder" && trained.dataset != "numpy";
  if (trained.dataset == tested.dataset && (is_public || trained.data_dir == tested.data_dir)) return std::nullopt;
  trained.normalize = tested.normalize;
  const absl::StatusOr<data::Dataset> dataset = experiments::LoadTrainingData(trained, {}, /*local_processes=*/1);
  if (!dataset.ok()) {
    return Invalid("weights outside their run's folder take their normalization and classes from the data that ",
                   request.file.string(), " names, but ", dataset.status().message(),
                   "\nName the training data in that file, or test the run's folder.");
  }
  experiments::RunRecord run{.folder = request.file, .config = trained};
  experiments::Describe(*dataset, run.summary);
  return run;
}

absl::StatusOr<int> Eval(const Arguments& arguments) {
  if (arguments.positional.size() != 1)
    return Invalid("`lockstep eval` takes a run folder, or an experiment's file and --weights.");
  experiments::Request request{.file = arguments.positional[0], .flags = GivenSettings(arguments)};
  fs::path weights = arguments.Last("weights").value_or("");
  Config config;
  std::optional<experiments::RunRecord> run;
  std::error_code ignored;
  if (fs::is_directory(request.file, ignored)) {
    ASSIGN_OR_RETURN(run, experiments::ReadRun(request.file));
    RETURN_IF_ERROR(experiments::CheckIsOfTheCommand(*run));
    if (weights.empty() && run->summary.status != "finished") {
      return Invalid(run->folder.string(), " has no final weights: its status is ", run->summary.status,
                     ".\nFinish it with `lockstep train --resume`.");
    }
    if (weights.empty()) {
      RETURN_IF_ERROR(experiments::CheckFinalWeights(*run));
      weights = run->folder / trainers::kWeightsFile;
    }
    if (!request.flags.contains("model")) RETURN_IF_ERROR(CheckModelFile(*run));
    config = run->config;
    config.device = "auto";
    if (!fs::exists(config.data_dir, ignored)) config.data_dir.clear();
    ASSIGN_OR_RETURN(config, experiments::WithFlags(config, request));
  } else {
    if (request.file.extension() == ".safetensors") {
      return Invalid(
          "weights alone don't say which model and data they are for.\nName the run's folder, or the experiment's file "
          "and --weights=",
          request.file.string(), ".");
    }
    ASSIGN_OR_RETURN(config, experiments::NewConfig(request));
    if (weights.empty()) return Invalid("name the weights to test with --weights=FILE.safetensors.");
  }
  if (arguments.Last("weights")) {
    weights = experiments::WeightsFileOf(weights);
    if (auto own = experiments::RunThatWrote(weights, experiments::FileSha256(weights))) run = std::move(own);
  }
  if (!run) {
    ASSIGN_OR_RETURN(run, RunOfExperiment(request, config));
  }
  if (run && !request.flags.contains("normalize")) config.normalize = run->config.normalize;
  // One process, whatever the training took.
  config.processes = 1;
  config.comm = "none";
  config.sync_batchnorm = config.cuda_graph = false;
  ASSIGN_OR_RETURN(const experiments::Placement placement, experiments::Place(config, SurveyMachine(config), {}));
  for (const std::string& reason : placement.reasons) absl::PrintF("auto %s\n", reason);
  RETURN_IF_ERROR(models::CatchTorchErrors([&] { return Test(placement.config, weights, run); }));
  return 0;
}

}  // namespace

Command EvalCommand() {
  std::vector<Flag> flags = SettingFlags({"model", "classes", "hidden", "stem", "dataset", "data_dir", "image_size",
                                          "array_layout", "normalize", "threads", "device", "precision"});
  flags.insert(flags.begin(), {"weights", "FILE", "A safetensors file; else the run's own"});
  return {.name = "eval",
          .summary = "Give the loss, accuracy and accuracy by class of saved weights",
          .positional_name = "RUN|FILE.toml",
          .positional_help = "a run folder, or the experiment that says which model and data.",
          .flags = std::move(flags),
          .footer =
              "Examples:\n  lockstep eval runs/mine\n  lockstep eval experiments/resnet50_4gpu.toml "
              "--weights=model.safetensors",
          .run = Eval,
          .error_status = 2};
}

}  // namespace lockstep::tools
