#ifndef EXPERIMENTS_LOGS_FORMATS_EVENTS_H_
#define EXPERIMENTS_LOGS_FORMATS_EVENTS_H_

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "trainers/record/tensorboard/event_reader.h"

namespace lockstep::analysis {

// "val" for a folder called "val" or "Loss_val", and nothing for "test_run_7".
std::string PhaseWordOfFolder(std::string_view name);

// Collects the scalars of one run's TensorBoard event files, which are added in the order they were written.
class EventLog {
 public:
  absl::Status Add(const std::filesystem::path& file, std::string_view bytes);

  // A table with a row for each scalar: its step, tag and value.
  std::string Table() const;

  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  // Keras keeps "epoch_loss" in the folders "train" and "validation", so such a folder's name is part of the tag.
  std::map<std::string, std::vector<trainers::Scalar>> by_folder_;
  std::vector<std::string> warnings_;
};

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_FORMATS_EVENTS_H_
