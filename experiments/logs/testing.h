#ifndef EXPERIMENTS_LOGS_TESTING_H_
#define EXPERIMENTS_LOGS_TESTING_H_

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/testing.h"
#include "experiments/logs/import.h"

namespace lockstep::analysis {

// The runs as "NAME#SEED EPOCH:LOSS/aACCURACY/tTEST_LOSS/sSECONDS ...", then any warnings; or the error.
inline std::string Described(const absl::StatusOr<ImportedLog>& log) {
  if (!log.ok()) return absl::StrCat("error ", log.status().message());
  std::vector<std::string> words;
  for (const Variant& variant : log->variants) {
    for (const Run& run : variant.runs) {
      if (run.seed || !variant.name.empty())
        words.push_back(variant.name + (run.seed ? absl::StrCat("#", *run.seed) : ""));
      for (const Epoch& epoch : run.epochs) {
        words.push_back(absl::StrCat(epoch.number, ":", epoch.loss));
        for (const auto& [mark, value] :
             {std::pair("/a", epoch.accuracy), {"/t", epoch.test_loss}, {"/s", epoch.seconds}}) {
          if (value) absl::StrAppend(&words.back(), mark, *value);
        }
      }
    }
  }
  for (const std::string& warning : log->warnings) words.push_back("warning " + warning);
  return absl::StrJoin(words, " ");
}

inline std::string Read(std::string_view text, const LogOptions& options = {}, const std::string& file = "log") {
  return Described(ImportLog(file, text, options));
}

// The same without the warnings.
inline std::string Curves(std::string_view text, const LogOptions& options = {}) {
  const std::string all = Read(text, options);
  return all.substr(0, all.find(" warning "));
}

inline void AssertAnErrorOrEpochsInOrder(const std::string& text, const LogOptions& options) {
  const absl::StatusOr<ImportedLog> log = ImportLog("log", text, options);
  if (!log.ok()) {
    ASSERT_THAT(log.status().message(), testing::StartsWith("log")) << text;
    return;
  }
  const std::vector<Epoch>& epochs = log->variants.at(0).runs.at(0).epochs;
  ASSERT_TRUE(epochs.at(0).number >= 1 && std::ranges::is_sorted(epochs, {}, &Epoch::number)) << text;
}

inline LogOptions WithColumn(std::string_view column) {
  LogOptions options;
  EXPECT_OK(options.vocabulary.Explain(column));
  return options;
}

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_TESTING_H_
