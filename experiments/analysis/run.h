#ifndef EXPERIMENTS_ANALYSIS_RUN_H_
#define EXPERIMENTS_ANALYSIS_RUN_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::analysis {

struct Epoch {
  int64_t number = 0;  // From 1.
  double loss = 0;     // Not finite once a run has diverged.
  std::optional<double> test_loss;
  std::optional<double> accuracy;  // 0 to 1.
  std::optional<double> seconds;   // Of this epoch's training alone.
  std::optional<double> wait_seconds;
  std::optional<double> samples_per_second;
  std::optional<double> steps;
};

// One value of a logged figure.
struct Sample {
  int64_t step = 0;  // From 1. A log of epochs has none.
  double epochs_done = 0;
  double value = 0;
};

struct Setting {
  std::string value;
  bool changes_mathematics = true;  // Or else only where and how fast the run goes.

  bool operator==(const Setting&) const = default;
};

// A worker that came or went, or a restart.
struct Change {
  int64_t step = 0;
  double epochs_done = 0;  // By then, with the part of the epoch under way.
  std::string event;
  std::string text;  // A sentence.
  int processes = 0;
  double seconds = 0;  // Lost.
};

// What a run folder knows of a run and a log doesn't.
struct Provenance {
  std::map<std::string, Setting> settings;  // Without the seed.
  std::map<std::string, std::string> environment;
  std::string weights_sha256;  // Empty until the run has finished.
  std::string data_digest;
  int64_t global_batch = 0;
  int processes = 0;
  bool replayable = true;
  std::optional<double> startup_seconds;
  std::string replay_command;
  std::vector<Change> changes;
};

// The first line of a log that a figure came from.
struct Origin {
  std::string figure;  // Such as "loss".
  int line = 0;        // 0 in a format that has no lines.
  std::string text;
};

struct Run {
  std::string source;  // The folder or file.
  std::optional<int64_t> seed;
  std::vector<Epoch> epochs;             // At least one, in rising order. There may be gaps.
  std::optional<Provenance> provenance;  // Absent for an imported log.
  std::string taken;                     // For an imported log: what was read from it, in words.
  std::vector<Origin> origins;
  std::map<std::string, std::vector<Sample>> figures;  // What a run folder has logged by step, its "loss" included.
};

// One way of training, with at least one run.
struct Variant {
  std::string name;
  std::vector<Run> runs;
};

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_ANALYSIS_RUN_H_
