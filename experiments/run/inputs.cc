#include "experiments/run/inputs.h"

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "data/digest.h"
#include "data/transform.h"
#include "models/io/weight_files.h"

namespace lockstep::experiments {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

absl::StatusOr<data::Dataset> Load(const Config& config, int processes, bool for_testing) {
  data::DatasetOptions options = DatasetOptionsOf(config);
  options.processes = processes;
  options.for_testing = for_testing;
  ASSIGN_OR_RETURN(data::Dataset dataset, data::LoadDataset(options));
  for (std::string& name : dataset.class_names) name = trainers::StorableName(name);
  return dataset;
}

// Whether the names say nothing that the labels don't.
bool AreNumbers(const Names& names) {
  for (size_t label = 0; label < names.size(); ++label) {
    if (names[label] != absl::StrCat(label)) return false;
  }
  return true;
}

// Numbers the images' classes as in `names`. If one is not among them, returns its name and changes nothing.
std::optional<std::string> Relabel(const Names& names, data::Dataset& dataset) {
  std::map<std::string_view, int64_t> by_name;
  for (int64_t label = 0; label < std::ssize(names); ++label) by_name[names[label]] = label;
  std::vector<int64_t> train = dataset.train.labels, test = dataset.test.labels;
  for (std::vector<int64_t>* labels : {&train, &test}) {
    for (int64_t& label : *labels) {
      const auto found = by_name.find(dataset.class_names[label]);
      if (found == by_name.end()) return dataset.class_names[label];
      label = found->second;
    }
  }
  dataset.train.labels = std::move(train);
  dataset.test.labels = std::move(test);
  dataset.class_names = names;
  dataset.classes = std::ssize(names);
  return std::nullopt;
}

absl::Status SetStatistics(const Summary& trained, data::Dataset& dataset) {
  if (trained.channel_means.empty()) {
    ASSIGN_OR_RETURN(dataset.statistics, data::ReadChannelStatistics(dataset.train));
  } else if (std::ssize(trained.channel_means) == dataset.train.channels) {
    dataset.statistics = {trained.channel_means, trained.channel_deviations};
  } else {
    return Invalid("the weights were trained on images of ", Counted(trained.channel_means.size(), "channel"),
                   ", and those in ", dataset.location, " have ", dataset.train.channels, ".");
  }
  return absl::OkStatus();
}

absl::Status UseClassesOf(const RunRecord& run, const Config& config, data::Dataset& dataset) {
  const Names& names = run.summary.class_names;
  if (config.dataset == "numpy") {  // Its labels are the numbers of the model's outputs.
    const int64_t highest = std::ranges::max(dataset.test.labels);
    if (highest >= config.classes) {
      return Invalid(dataset.location, " has the label ", highest, ", and the classes of ", run.folder.string(),
                     " are 0 to ", config.classes - 1, ".");
    }
    dataset.classes = std::max(highest + 1, std::ssize(names));
    dataset.class_names = names;
    return absl::OkStatus();
  }
  const std::optional<std::string> unknown = Relabel(names, dataset);
  if (!unknown) return absl::OkStatus();
  if (AreNumbers(names) && dataset.classes == std::ssize(names)) {
    dataset.notes.push_back(absl::StrCat("the classes of ", run.folder.string(),
                                         " have only numbers, so this data's are matched to them in the order shown."));
    return absl::OkStatus();
  }
  return Invalid(dataset.location, " has the class '", *unknown, "', which ", run.folder.string(),
                 " was not trained on.", DidYouMean(*unknown, names), "\nRename or remove it.",
                 trainers::IsRunFolder(run.folder) ? absl::StrCat(" ", (run.folder / trainers::kSummaryFile).string(),
                                                                  " lists the run's class_names.")
                                                   : "");
}

// Leaves only test images in `dataset`: those of its one split, if it has no other.
void KeepTestImages(const std::optional<RunRecord>& run, data::Dataset& dataset) {
  data::Split& train = dataset.train;
  const data::Split none = {.height = train.height, .width = train.width, .channels = train.channels};
  if (dataset.test.count == 0) {
    const bool seen = run && run->summary.data_digest == dataset.digest;
    dataset.notes.push_back(absl::StrCat(dataset.location, " has one split, so all its images are tested.",
                                         seen ? " The run trained on them." : ""));
    dataset.test = std::move(train);
  }
  train = none;
}

}  // namespace

std::string FileSha256(const fs::path& file) {
  return models::DigestOfWeightFiles(file).value_or("");  // It leaves a pipe unread, which can be read only once.
}

fs::path WeightsFileOf(const fs::path& path) {
  return trainers::IsRunFolder(path) ? path / trainers::kWeightsFile : path;
}

absl::Status CheckFinalWeights(const RunRecord& run) {
  const fs::path file = run.folder / trainers::kWeightsFile;
  ASSIGN_OR_RETURN(const std::string digest, models::DigestOfWeightFiles(file));
  if (digest == run.summary.weights_sha256) return absl::OkStatus();
  return Invalid(file.string(), " is damaged or was replaced: its sha256 is not the one in ", trainers::kSummaryFile,
                 ".\n`lockstep train --resume` writes it again from the last checkpoint.");
}

std::optional<RunRecord> RunThatWrote(const fs::path& weights, const std::string& sha256) {
  std::error_code ignored;
  absl::StatusOr<RunRecord> run = ReadRun(fs::canonical(weights, ignored).parent_path());
  if (!run.ok() || sha256.empty() || run->summary.weights_sha256 != sha256) return std::nullopt;
  return *std::move(run);
}

data::DatasetOptions DatasetOptionsOf(const Config& config) {
  using enum data::ArrayLayout;
  return {.name = config.dataset,
          .data_dir = config.data_dir,
          .image_size = config.image_size,
          .array_layout = config.array_layout == "channels-first"  ? kChannelsFirst
                          : config.array_layout == "channels-last" ? kChannelsLast
                                                                   : kAuto,
          .classes = config.classes,
          // Crops are taken from a folder's images before they are scaled.
          .stream = config.stream || (config.resized_crop > 0 && config.dataset == "image-folder")};
}

absl::StatusOr<data::Dataset> LoadTrainingData(const Config& config, const Summary& trained, int local_processes) {
  ASSIGN_OR_RETURN(data::Dataset dataset, Load(config, local_processes, /*for_testing=*/false));
  if (config.resized_crop > 0 && dataset.train.has_floats())
    return Invalid(dataset.location,
                   " holds floats, and resized_crop scales only 8-bit images.\nPass --resized-crop=0.");
  const Names& names = trained.class_names;
  const bool fit = config.classes == 0 || config.classes >= std::ssize(names);
  if (fit && names != dataset.class_names && !AreNumbers(names) && config.dataset != "numpy" &&
      !Relabel(names, dataset)) {
    ASSIGN_OR_RETURN(dataset.digest, data::ContentDigest(dataset));
  }
  if (config.normalize) RETURN_IF_ERROR(SetStatistics(trained, dataset));
  return dataset;
}

void NoteInheritance(const Config& config, const Summary& trained, data::Dataset& dataset) {
  if (trained.class_names.empty()) return;
  const auto note = [&](const auto&... pieces) { dataset.notes.push_back(absl::StrCat(config.init, pieces...)); };
  if (trained.class_names == dataset.class_names) {
    note(" comes with the ", dataset.classes, " classes of its run, which keep their numbers.");
  } else if (!AreNumbers(trained.class_names) && !AreNumbers(dataset.class_names)) {
    note(" was trained on other classes, so its last layer has to learn these.");
  }
  const bool normalized = !trained.channel_means.empty();
  if (normalized && config.normalize) note(" comes with its run's normalization, which this run keeps.");
  if (normalized != config.normalize) {
    note(" was trained ", normalized ? "with" : "without", " normalization, unlike this run.\nTo match it, pass ",
         normalized ? "--normalize." : "--no-normalize.");
  }
}

absl::StatusOr<data::Dataset> LoadTestData(Config config, std::optional<RunRecord> run) {
  if (run && run->summary.class_names.empty()) {
    if (RecoverDescription(*run, config.data_dir) || RecoverDescription(*run, run->config.data_dir)) {
      if (config.array_layout == "auto") config.array_layout = run->config.array_layout;
    } else if (run->config.normalize && config.normalize) {
      return Invalid(run->folder.string(), " did not record its normalization, and its training data is not in ",
                     run->config.data_dir, ".\nPut the data back, or correct data_dir in ",
                     (run->folder / trainers::kConfigFile).string(), ".");
    }
  }
  const Summary trained = run ? run->summary : Summary();
  config.classes = std::max(config.classes, std::ssize(trained.class_names));
  ASSIGN_OR_RETURN(data::Dataset dataset, Load(config, /*processes=*/1, /*for_testing=*/true));
  if (config.normalize && run && trained.channel_means.empty() && dataset.digest != trained.data_digest) {
    return Invalid(run->folder.string(), " did not normalize its images, so it has no statistics for those of ",
                   dataset.location, ".\nLeave out --normalize.");
  }
  if (config.normalize) RETURN_IF_ERROR(SetStatistics(trained, dataset));
  KeepTestImages(run, dataset);
  if (!trained.class_names.empty()) {
    RETURN_IF_ERROR(UseClassesOf(*run, config, dataset));
  } else if (config.dataset == "image-folder") {
    dataset.notes.emplace_back("the folders are numbered in the order shown, as training on them numbers them.");
  }
  return dataset;
}

void Describe(const data::Dataset& dataset, Summary& summary) {
  summary.data_digest = dataset.digest;
  summary.class_names = dataset.class_names;
  summary.channel_means = dataset.statistics.mean;
  summary.channel_deviations = dataset.statistics.deviation;
}

bool RecoverDescription(RunRecord& run, const std::string& data_dir) {
  Config config = run.config;
  config.data_dir = data_dir;
  for (const std::string& layout : Names{run.config.array_layout, "channels-last", "channels-first"}) {
    config.array_layout = layout;
    const absl::StatusOr<data::Dataset> dataset = LoadTrainingData(config, {}, /*local_processes=*/1);
    if (dataset.ok() && dataset->digest == run.summary.data_digest) {
      run.config.array_layout = layout;
      Describe(*dataset, run.summary);
      return true;
    }
    if (config.dataset != "numpy") break;
  }
  return false;
}

}  // namespace lockstep::experiments
