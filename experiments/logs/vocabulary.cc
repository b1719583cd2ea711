#include "experiments/logs/vocabulary.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace lockstep::analysis {
namespace {

using Words = std::vector<std::string>;
using Choices = std::initializer_list<std::string_view>;

struct NamedRole {
  std::string_view name;
  Role role;
  Clock clock = Clock::kEpoch;
};

constexpr NamedRole kRoles[] = {
    {"epoch", Role::kEpoch},
    {"loss", Role::kLoss},
    {"test-loss", Role::kTestLoss},
    {"accuracy", Role::kAccuracy},
    {"seconds", Role::kTime},
    {"elapsed", Role::kTime, Clock::kRunningTotal},
    {"step-seconds", Role::kTime, Clock::kStep},
    {"wait-seconds", Role::kWaitSeconds},
    {"samples-per-second", Role::kSamplesPerSecond},
    {"steps", Role::kSteps},
    {"step", Role::kStep},
    {"rank", Role::kRank},
    {"seed", Role::kSeed},
    {"variant", Role::kVariant},
    {"phase", Role::kPhase},
    {"metric", Role::kMetric},
    {"value", Role::kValue},
};

bool HasAny(const Words& words, Choices choices) {
  return std::ranges::any_of(words, [&](const std::string& word) { return IsOneOf(word, choices); });
}

bool HasOnlyQualifiersAnd(const Words& words, Choices choices) {
  return std::ranges::all_of(words, [&](const std::string& word) {
    return IsOneOf(word, choices) || IsTrainingWord(word) || IsTestWord(word) || IsNeutralWord(word);
  });
}

Phase PhaseOfWords(const Words& words) {
  if (std::ranges::any_of(words, IsTestWord)) return Phase::kTest;
  return std::ranges::any_of(words, IsTrainingWord) ? Phase::kTraining : Phase::kUnstated;
}

int TestFit(const Words& words) {
  if (HasAny(words, {"test", "testing"})) return 3;
  return PhaseOfWords(words) == Phase::kTest ? 2 : 1;
}

Meaning LossMeaning(const Words& words) {
  Meaning meaning = {.role = Role::kLoss, .fit = 2, .phase = PhaseOfWords(words)};
  if (HasAny(words, {"epoch"})) {
    meaning.span = Span::kEpoch, meaning.fit = 3;
  } else if (HasAny(words, {"avg", "average", "averaged", "mean"})) {
    meaning.span = Span::kMean, meaning.fit = 3;
  } else if (HasAny(words, {"step", "batch", "iter", "current", "running", "total"})) {
    meaning.span = HasAny(words, {"running"}) ? Span::kMean : Span::kStep, meaning.fit = 1;
  }
  if (meaning.phase == Phase::kTraining) meaning.fit += 3;
  if (meaning.phase == Phase::kTest) meaning.role = Role::kTestLoss, meaning.fit += 3 * TestFit(words);
  if (!HasOnlyQualifiersAnd(words, {"loss", "losses", "value", "lm"})) meaning.fit = Meaning::kDoubtful;
  return meaning;
}

std::optional<Meaning> AccuracyMeaning(Words words) {
  const Phase phase = PhaseOfWords(words);
  const bool top_one = HasAny(words, {"1", "acc1", "top1", "prec1"});
  const bool top_five = HasAny(words, {"5", "acc5", "top5", "prec5"});
  if (phase == Phase::kTraining || (HasAny(words, {"prec", "top"}) && !top_one && !top_five)) return std::nullopt;
  const double unit = HasAny(words, {"%", "percent", "pct"}) ? 0.01 : 1;
  std::erase_if(words, [](const std::string& word) {
    return IsOneOf(word, {"1", "acc1", "top1", "prec1", "5", "acc5", "top5", "prec5", "%", "percent", "pct"});
  });
  if (!HasOnlyQualifiersAnd(words, {"acc", "accs", "accuracy", "accuracies", "top", "prec", "sparse", "categorical",
                                    "binary", "multiclass", "classification", "overall"})) {
    return std::nullopt;
  }
  const int exactness =
      (top_one ? 1 : 0) + (HasAny(words, {"epoch"}) ? 1 : 0) - (HasAny(words, {"step", "batch"}) ? 1 : 0);
  return Meaning{.role = top_five ? Role::kTopFive : Role::kAccuracy,
                 .fit = 4 * TestFit(words) + exactness,
                 .unit = unit,
                 .phase = phase};
}

double UnitOf(const Words& words) {
  for (const std::string& word : words) {
    if (const std::optional<double> unit = SecondsInUnit(word)) return *unit;
  }
  return 1;
}

std::optional<Meaning> TimeMeaning(Words words) {
  if (std::ranges::any_of(words, IsTestWord) ||
      !HasAny(words, {"time", "seconds", "secs", "sec", "minutes", "duration", "dur", "elapsed", "runtime", "walltime",
                      "takes", "took"})) {
    return std::nullopt;
  }
  Meaning meaning = {.role = Role::kTime, .fit = 3, .clock = Clock::kLikelyEpoch, .unit = UnitOf(words)};
  std::erase_if(words, [](const std::string& word) { return SecondsInUnit(word).has_value(); });
  if (!HasOnlyQualifiersAnd(words, {"time", "duration", "elapsed", "runtime", "walltime", "wall", "clock", "cumulative",
                                    "cum", "taken", "takes", "took", "dur", "in"})) {
    return std::nullopt;
  }
  if (HasAny(words, {"epoch"})) {
    meaning.clock = Clock::kEpoch, meaning.fit = 5;
  } else if (HasAny(words, {"step", "batch", "iter", "iteration"})) {
    meaning.clock = Clock::kStep, meaning.fit = 1;
  } else if (HasAny(words, {"elapsed", "total", "wall", "walltime", "runtime", "cumulative", "cum"})) {
    meaning.clock = Clock::kLikelyRunningTotal, meaning.fit = 2;
  } else if (std::ranges::any_of(words, IsTrainingWord)) {
    meaning.fit = 4;
  }
  return meaning;
}

std::optional<Meaning> UsualMeaning(const Words& words) {
  std::string name = absl::StrJoin(words, "");
  if (name == "trainruntime") return Meaning{Role::kRuntime};
  if (IsOneOf(name, {"train", "training", "istrain", "istraining"})) return Meaning{Role::kPhase, Meaning::kDoubtful};
  for (const std::string_view qualifier : {"training", "trainer", "train"}) {
    if (name.starts_with(qualifier)) name.erase(0, qualifier.size());
  }
  if (name == "epoch") return Meaning{Role::kEpoch, 2};
  if (IsOneOf(name,
              {"ep", "epochno", "epochnum", "epochnumber", "epochid", "epochidx", "epochindex", "currentepoch"})) {
    return Meaning{Role::kEpoch};
  }
  if (name == "epochs") return Meaning{Role::kEpoch, Meaning::kDoubtful};
  if (name == "globalstep") return Meaning{Role::kStep, 3};
  if (name == "step") return Meaning{Role::kStep, 2};
  if (IsOneOf(name, {"batch", "minibatch", "batchidx", "it", "itr", "iter", "iteration", "update"})) {
    return Meaning{Role::kStep};
  }
  if (IsOneOf(name, {"batches", "iters", "iterations", "updates"})) return Meaning{Role::kStep, Meaning::kDoubtful};
  if (name == "steps") return Meaning{Role::kSteps};
  if (IsOneOf(name, {"rank", "globalrank"})) return Meaning{Role::kRank, 2};
  if (IsOneOf(name, {"localrank", "worker"})) return Meaning{Role::kRank};
  if (IsOneOf(name, {"seed", "randomseed"})) return Meaning{Role::kSeed};
  if (IsOneOf(name, {"variant", "framework", "strategy", "method"})) return Meaning{Role::kVariant, 2};
  if (IsOneOf(name, {"run", "runid", "runuuid", "runname", "experiment", "model", "backend", "fold", "trial"})) {
    return Meaning{Role::kVariant};
  }
  if (IsOneOf(name, {"key", "metric", "metricname", "tag", "variable"})) return Meaning{Role::kMetric, 2};
  if (name == "name") return Meaning{Role::kMetric};
  if (IsOneOf(name, {"value", "metricvalue"})) return Meaning{Role::kValue};
  if (IsOneOf(name, {"phase", "split", "mode", "stage", "set", "subset"})) return Meaning{Role::kPhase};
  if (name == "waitseconds") return Meaning{Role::kWaitSeconds};
  if (IsOneOf(name, {"samplespersecond", "samplespersec", "sampless", "samplessec", "imagespersecond", "imagespersec",
                     "imagessec", "imgsec", "imgs", "throughput"})) {
    return Meaning{Role::kSamplesPerSecond};
  }
  if (HasAny(words, {"scale", "scaler", "weight", "best", "lowest", "min", "max", "std", "ppl"}) &&
      !HasAny(words, {"time"})) {
    return std::nullopt;
  }
  if (HasAny(words, {"loss", "losses"})) return LossMeaning(words);
  if (HasAny(words, {"acc", "accs", "acc1", "acc5", "accuracy", "accuracies", "top", "top1", "top5", "prec", "prec1",
                     "prec5"})) {
    return AccuracyMeaning(words);
  }
  return TimeMeaning(words);
}

}  // namespace

Words WordsOf(std::string_view name) {
  Words words;
  bool open = false;
  for (size_t i = 0; i < name.size(); ++i) {
    const char c = name[i];
    if (c == '%') words.emplace_back("%");
    if (!absl::ascii_isalnum(c)) {
      open = false;
      continue;
    }
    if (!open || (absl::ascii_isupper(c) && absl::ascii_islower(name[i - 1]))) words.emplace_back();
    words.back().push_back(absl::ascii_tolower(c));
    open = true;
  }
  // "valloss" and "testacc" are two words.
  for (size_t i = 0; i < words.size(); ++i) {
    const size_t noun = std::min(words[i].find("loss"), words[i].find("acc"));
    const std::string head = words[i].substr(0, noun);
    if (noun == std::string::npos || (!IsTrainingWord(head) && !IsTestWord(head))) continue;
    words[i].erase(0, noun);
    words.insert(words.begin() + i, head);
  }
  return words;
}

Phase PhaseOf(std::string_view name) { return PhaseOfWords(WordsOf(name)); }

bool IsOneOf(std::string_view word, Choices choices) { return std::ranges::find(choices, word) != choices.end(); }

bool IsTrainingWord(std::string_view word) { return IsOneOf(word, {"train", "training", "trn", "tr"}); }

bool IsTestWord(std::string_view word) {
  return IsOneOf(word, {"test", "testing", "val", "valid", "validate", "validation", "validating", "eval", "evaluation",
                        "evaluating", "evaluate", "vali", "vld", "tst", "dev", "holdout", "heldout"});
}

bool IsNeutralWord(std::string_view word) {
  return IsOneOf(word, {"avg", "average", "mean", "epoch", "per", "total", "running", "step", "batch", "iter",
                        "iteration", "averaged", "current", "metrics", "global", "main", "history"});
}

std::optional<double> SecondsInUnit(std::string_view word) {
  if (IsOneOf(word, {"s", "sec", "secs", "second", "seconds"})) return 1;
  if (IsOneOf(word, {"ms", "msec", "milliseconds"})) return 1e-3;
  if (IsOneOf(word, {"m", "min", "mins", "minute", "minutes"})) return 60;
  if (IsOneOf(word, {"h", "hour", "hours"})) return 3600;
  return std::nullopt;
}

absl::Status Vocabulary::Explain(std::string_view role_and_name) {
  const size_t equals = role_and_name.find('=');
  const Words role = WordsOf(role_and_name.substr(0, equals));
  std::vector<std::string_view> names;
  for (const NamedRole& known : kRoles) {
    names.push_back(known.name);
    if (equals == std::string_view::npos || equals + 1 == role_and_name.size() || WordsOf(known.name) != role) continue;
    const std::string_view name = role_and_name.substr(equals + 1);
    const double unit = known.role == Role::kTime ? UnitOf(WordsOf(name)) : 1;
    const Phase phase = known.role == Role::kAccuracy ? Phase::kTest : Phase::kUnstated;
    explained_.emplace_back(name, Meaning{known.role, Meaning::kNamedByUser, known.clock, unit, phase});
    return absl::OkStatus();
  }
  return Invalid("--column=", role_and_name, " is not ROLE=NAME, such as loss=objective.\nThe roles are ",
                 absl::StrJoin(names, ", "), ".");
}

std::optional<Meaning> Vocabulary::MeaningOf(std::string_view name) const {
  constexpr size_t kLongestName = 200;
  if (name.size() > kLongestName) return std::nullopt;
  const Words words = WordsOf(name);
  for (const auto& [explained_name, meaning] : explained_) {
    // Words leave out every letter beyond ASCII, so such names must match as they are.
    const bool ascii = std::ranges::all_of(explained_name, [](unsigned char c) { return absl::ascii_isascii(c); });
    if (explained_name == name || (ascii && WordsOf(explained_name) == words)) return meaning;
  }
  return UsualMeaning(words);
}

std::string_view NameOf(Role role) { return std::ranges::find(kRoles, role, &NamedRole::role)->name; }

}  // namespace lockstep::analysis
