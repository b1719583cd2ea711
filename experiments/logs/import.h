#ifndef EXPERIMENTS_LOGS_IMPORT_H_
#define EXPERIMENTS_LOGS_IMPORT_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/analysis/run.h"
#include "experiments/logs/curves.h"
#include "experiments/logs/formats/events.h"
#include "experiments/logs/vocabulary.h"

namespace lockstep::analysis {

struct LogOptions {
  std::string pattern;  // Tried first, if there is one.
  Vocabulary vocabulary;
  RowRule rows = RowRule::kUnstated;
  int64_t steps_per_epoch = 0;  // For logs that name no epochs. 0 if unknown.
};

inline constexpr size_t kMostLogMib = 1024;

struct ImportedLog {
  std::vector<Variant> variants;  // One without a name, unless a column of the log names several.
  std::vector<std::string> warnings;
};

// Reads another framework's log, whose format is told from `bytes`. `file` is for messages, and gives the seed if it
// is named like "ddp-seed3.csv" and the log has none.
absl::StatusOr<ImportedLog> ImportLog(const std::string& file, std::string_view bytes, const LogOptions& options);

// The same for all the event files of a run.
absl::StatusOr<ImportedLog> ImportEvents(const std::string& folder, const EventLog& events, const LogOptions& options);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_IMPORT_H_
