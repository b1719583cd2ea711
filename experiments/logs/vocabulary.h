#ifndef EXPERIMENTS_LOGS_VOCABULARY_H_
#define EXPERIMENTS_LOGS_VOCABULARY_H_

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace lockstep::analysis {

enum class Role {
  kEpoch,
  kLoss,
  kTestLoss,
  kAccuracy,
  kTime,
  kWaitSeconds,
  kSamplesPerSecond,
  kSteps,
  kStep,
  kRank,
  kSeed,
  kVariant,
  kPhase,
  kMetric,  // In a log with a row for each figure, its name,
  kValue,   // and its value.
  kTopFive,
  kRuntime,  // Hugging Face's closing row has it.
};

enum class Phase { kUnstated, kTraining, kTest };

// What a loss's name says it was taken over. "Mean" may be over the epoch, the epoch so far, or the last few steps.
enum class Span { kUnstated, kStep, kMean, kEpoch };

// What a time is the time of. A name such as "time" or "elapsed" only makes one reading likely.
enum class Clock { kEpoch, kLikelyEpoch, kRunningTotal, kLikelyRunningTotal, kStep };

struct Meaning {
  static constexpr int kDoubtful = 0;  // As "box_loss" is for the loss.
  static constexpr int kNamedByUser = 100;

  Role role;
  int fit = 1;  // Of several columns with one role, the best fit is taken.
  Clock clock = Clock::kEpoch;
  double unit = 1;  // What turns a bare number into seconds, or into a share of 1.
  Phase phase = Phase::kUnstated;
  Span span = Span::kUnstated;

  bool named_by_user() const { return fit >= kNamedByUser; }
  bool is_test_figure() const { return role == Role::kTestLoss || (role == Role::kAccuracy && phase == Phase::kTest); }
};

// "Train/AvgLoss (%)" gives train, avg, loss, %.
std::vector<std::string> WordsOf(std::string_view name);

// A name with words of both phases, such as "train/val_loss", is a test's.
Phase PhaseOf(std::string_view name);

// These take a word in lower case.
bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> choices);
bool IsTrainingWord(std::string_view word);
bool IsTestWord(std::string_view word);
bool IsNeutralWord(std::string_view word);  // Such as "mean": it leaves a loss a loss.
std::optional<double> SecondsInUnit(std::string_view word);

// What the names of columns and keys mean: the usual ones, and those that the user has explained.
class Vocabulary {
 public:
  // Takes "ROLE=NAME", the value of --column.
  absl::Status Explain(std::string_view role_and_name);

  std::optional<Meaning> MeaningOf(std::string_view name) const;

  const std::vector<std::pair<std::string, Meaning>>& explained() const { return explained_; }

 private:
  std::vector<std::pair<std::string, Meaning>> explained_;
};

// The name of `role` in --column.
std::string_view NameOf(Role role);

}  // namespace lockstep::analysis

#endif  // EXPERIMENTS_LOGS_VOCABULARY_H_
