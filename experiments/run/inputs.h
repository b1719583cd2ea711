#ifndef EXPERIMENTS_RUN_INPUTS_H_
#define EXPERIMENTS_RUN_INPUTS_H_

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/load.h"
#include "experiments/run/run_record.h"
#include "trainers/settings/config.h"

// A run's data and files, and how data is presented to weights that were trained before: under their class numbers and
// their normalization.
namespace lockstep::experiments {

// Empty if the file can't be read.
std::string FileSha256(const std::filesystem::path& file);

// `path`, or the final weights if it is a run's folder.
std::filesystem::path WeightsFileOf(const std::filesystem::path& path);

// Fails unless a finished run's folder holds the weights that it ended in.
absl::Status CheckFinalWeights(const RunRecord& run);

// The run in whose folder `weights` lie, if they are its final ones.
std::optional<RunRecord> RunThatWrote(const std::filesystem::path& weights, const std::string& sha256);

// How the settings ask for the data.
data::DatasetOptions DatasetOptionsOf(const Config& config);

// `trained` describes the weights that training starts from, and may be empty. Its normalization is used, and its
// classes if they have names and the data has no others. The result has statistics if `config` normalizes.
absl::StatusOr<data::Dataset> LoadTrainingData(const Config& config, const Summary& trained, int local_processes);

// Adds a note for each way in which `dataset` follows or departs from `trained`, the run behind --init.
void NoteInheritance(const Config& config, const Summary& trained, data::Dataset& dataset);

// A data set of test images only, for the weights of `run`, or of an unknown run. Refuses a class that `run` lacks.
absl::StatusOr<data::Dataset> LoadTestData(Config config, std::optional<RunRecord> run);

// Writes the data's digest, class names and normalization into `summary`.
void Describe(const data::Dataset& dataset, Summary& summary);

// For a run that recorded no class names: looks for its data in `data_dir`, and describes that in its summary. Also
// settles its array_layout, if `auto` reads that data otherwise. Returns whether the data is there.
bool RecoverDescription(RunRecord& run, const std::string& data_dir);

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_INPUTS_H_
