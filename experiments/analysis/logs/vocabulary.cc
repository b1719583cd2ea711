#include "experiments/analysis/logs/vocabulary.h"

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
};

bool IsOneOf(std::string_view word, Choices choices) { return std::ranges::find(choices, word) != choices.end(); }

bool HasAny(const Words& words, Choices choices) {
  return std::ranges::any_of(words, [&](const std::string& word) { return IsOneOf(word, choices); });
}

bool HasOnlyQualifiersAnd(const Words& words, Choices choices) {
  return std::ranges::all_of(words, [&](const std::string& word) {
    return IsOneOf(word, choices) || IsTrainingWord(word) || IsTestWord(word) || IsNeutralWord(word);
  });
}

int TestFit(const Words& words) {
  if (HasAny(words, {"test", "testing"})) return 3;
  return std::ranges::any_of(words, IsTestWord) ? 2 : 1;
}

Meaning LossMeaning(const Words& words) {
  const bool plain = HasOnlyQualifiersAnd(words, {"loss", "losses", "trainloss", "value"});
  if (std::ranges::any_of(words, IsTestWord)) return {Role::kTestLoss, plain ? TestFit(words) : Meaning::kDoubtful};
  if (!plain) return {Role::kLoss, Meaning::kDoubtful};
  const int span = HasAny(words, {"epoch", "avg", "average", "mean"})             ? 3
                   : HasAny(words, {"step", "batch", "iter", "running", "total"}) ? 1
                                                                                  : 2;
  return {Role::kLoss, span + (std::ranges::any_of(words, IsTrainingWord) ? 3 : 0)};
}

std::optional<Meaning> AccuracyMeaning(const Words& words) {
  if (std::ranges::any_of(words, IsTrainingWord) ||
      !HasOnlyQualifiersAnd(words, {"acc", "acc1", "accuracy", "top", "top1", "1", "%", "percent", "pct"})) {
    return std::nullopt;
  }
  return Meaning{
      .role = Role::kAccuracy, .fit = TestFit(words), .unit = HasAny(words, {"%", "percent", "pct"}) ? 0.01 : 1};
}

double UnitOf(const Words& words) {
  for (const std::string& word : words) {
    if (const std::optional<double> unit = SecondsInUnit(word)) return *unit;
  }
  return 1;
}

std::optional<Meaning> TimeMeaning(Words words) {
  if (std::ranges::any_of(words, IsTestWord) ||
      !HasAny(words, {"time", "seconds", "secs", "sec", "minutes", "duration", "elapsed", "runtime", "walltime"})) {
    return std::nullopt;
  }
  Meaning meaning = {.role = Role::kTime, .fit = 3, .clock = Clock::kLikelyEpoch, .unit = UnitOf(words)};
  std::erase_if(words, [](const std::string& word) { return SecondsInUnit(word).has_value(); });
  if (!HasOnlyQualifiersAnd(words, {"time", "duration", "elapsed", "runtime", "walltime", "wall", "clock", "cumulative",
                                    "cum", "taken", "in"})) {
    return std::nullopt;
  }
  if (HasAny(words, {"epoch"})) {
    meaning.clock = Clock::kEpoch, meaning.fit = 5;
  } else if (HasAny(words, {"step", "batch", "iter"})) {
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
  for (const std::string_view qualifier : {"training", "trainer", "train"}) {
    if (name.starts_with(qualifier)) name.erase(0, qualifier.size());
  }
  if (name == "epoch") return Meaning{Role::kEpoch, 2};
  if (IsOneOf(name,
              {"ep", "epochno", "epochnum", "epochnumber", "epochid", "epochidx", "epochindex", "currentepoch"})) {
    return Meaning{Role::kEpoch};
  }
  if (name == "epochs") return Meaning{Role::kEpoch, Meaning::kDoubtful};
  if (IsOneOf(name, {"step", "globalstep", "batch", "batchidx", "iter", "iteration"})) return Meaning{Role::kStep};
  if (name == "steps") return Meaning{Role::kSteps};
  if (IsOneOf(name, {"rank", "globalrank"})) return Meaning{Role::kRank, 2};
  if (IsOneOf(name, {"localrank", "worker"})) return Meaning{Role::kRank};
  if (IsOneOf(name, {"seed", "randomseed"})) return Meaning{Role::kSeed};
  if (IsOneOf(name, {"variant", "framework", "strategy", "method"})) return Meaning{Role::kVariant, 2};
  if (IsOneOf(name, {"run", "runid", "runname", "experiment", "model", "backend"})) return Meaning{Role::kVariant};
  if (IsOneOf(name, {"phase", "split", "mode", "stage", "set"})) return Meaning{Role::kPhase};
  if (name == "waitseconds") return Meaning{Role::kWaitSeconds};
  if (IsOneOf(name, {"samplespersecond", "samplespersec", "sampless", "samplessec", "imagespersecond", "imagespersec",
                     "imagessec", "imgsec", "imgs", "throughput"})) {
    return Meaning{Role::kSamplesPerSecond};
  }
  if (HasAny(words, {"scale", "scaler", "weight", "best", "min", "max", "std"}) && !HasAny(words, {"time"})) {
    return std::nullopt;
  }
  if (HasAny(words, {"loss", "losses", "trainloss"})) return LossMeaning(words);
  if (HasAny(words, {"acc", "acc1", "accuracy", "top1"})) return AccuracyMeaning(words);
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
  return words;
}

bool IsTrainingWord(std::string_view word) { return IsOneOf(word, {"train", "training", "trn", "tr"}); }

bool IsTestWord(std::string_view word) {
  return IsOneOf(word, {"test", "testing", "val", "valid", "validate", "validation", "validating", "eval", "evaluation",
                        "evaluating", "dev"});
}

bool IsNeutralWord(std::string_view word) {
  return IsOneOf(word, {"avg", "average", "mean", "epoch", "per", "total", "running", "step", "batch", "iter",
                        "metrics", "global"});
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
    explained_.emplace_back(name, Meaning{known.role, Meaning::kNamedByUser, known.clock, unit});
    return absl::OkStatus();
  }
  return Invalid("--column=", role_and_name, " is not ROLE=NAME, such as loss=objective.\nThe roles are ",
                 absl::StrJoin(names, ", "), ".");
}

std::optional<Meaning> Vocabulary::MeaningOf(std::string_view name) const {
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
