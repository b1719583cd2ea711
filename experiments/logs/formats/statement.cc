#include "experiments/logs/formats/statement.h"

#include <algorithm>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "experiments/logs/formats/tokens.h"

namespace lockstep::analysis {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kLongestLine = 1 << 14;  // What follows is no log of training, but a dump of something.
constexpr size_t kLongestPhrase = 8;
constexpr int kLongestHeading = 12;

bool IsPhaseWord(std::string_view word) { return IsTrainingWord(word) || IsTestWord(word); }
bool IsNoun(std::string_view word) { return IsOneOf(word, {"loss", "losses", "acc", "accuracy"}); }

bool IsFiller(std::string_view word) {
  return IsOneOf(
      word, {"the",   "of",       "on",   "at",    "for",      "in",      "with",   "is",      "was",     "and",
             "after", "over",     "this", "set",   "subset",   "dataset", "images", "samples", "network", "model",
             "done",  "finished", "end",  "ended", "complete", "summary", "result", "results", "stats",   "completed"});
}

bool MarksAnAside(std::string_view word) {
  return IsOneOf(word, {"best",     "saving",   "saved",     "checkpoint", "loading", "loaded",    "resuming",
                        "resumed",  "restored", "restoring", "improved",   "improve", "decreased", "reached",
                        "stopping", "reducing", "adjusting", "namespace",  "next",    "will"});
}

bool IsFigure(Role role) {
  return role == Role::kLoss || role == Role::kTestLoss || role == Role::kAccuracy || role == Role::kTopFive ||
         role == Role::kTime || role == Role::kWaitSeconds || role == Role::kSamplesPerSecond || role == Role::kSteps ||
         role == Role::kRuntime;
}

std::optional<Counter> CounterOf(std::string_view number) {
  std::string digits(number);
  std::erase_if(digits, [](char c) { return c == ',' || c == ' '; });
  const size_t slash = digits.find('/');
  Counter counter;
  if (!absl::SimpleAtoi(digits.substr(0, slash), &counter.position) || counter.position < 0 ||
      counter.position > int64_t{1} << 53 ||
      (slash != kNone && !absl::SimpleAtoi(digits.substr(slash + 1), &counter.total))) {
    return std::nullopt;
  }
  return counter;
}

// Takes " (0.41)" or " (avg 0.41)" from the start of `text`, and returns the number.
std::string_view TakeRunningMean(std::string_view value, std::string_view& text) {
  std::string_view rest = absl::StripLeadingAsciiWhitespace(text);
  if (absl::StrContains(value, '/') || !absl::ConsumePrefix(&rest, "(")) return "";
  rest = absl::StripPrefix(absl::StripPrefix(rest, "avg"), "mean");
  rest.remove_prefix(std::min(rest.find_first_not_of(" :="), rest.size()));
  const std::string_view mean = rest.substr(0, rest.starts_with("nan") ? 3 : NumberLength(rest));
  rest.remove_prefix(mean.size());
  const bool is_decimal = absl::ConsumePrefix(&rest, ".") || mean.find_first_of(".n") != kNone;
  if (mean.empty() || !is_decimal || mean.find_first_of("/:sm") != kNone ||
      mean.ends_with('%') != value.ends_with('%') || !absl::ConsumePrefix(&rest, ")")) {
    return "";
  }
  text = rest;
  return mean;
}

// Goes through one statement, and names each number by the phrase before it.
class Scanner {
 public:
  // `lower` is `line` in lower case, and the text to scan is a part of it.
  Scanner(Sheet& sheet, std::string_view line, std::string_view lower, Statement& statement)
      : sheet_(sheet), line_(line), lower_(lower), statement_(statement) {}

  // Returns how much it has read: all, or up to a second epoch.
  size_t Scan(std::string_view text) {
    for (rest_ = text; !rest_.empty();) {
      const char before = rest_.data() == text.data() ? ' ' : rest_.data()[-1];
      if (IsLetterAt(rest_, 0)) {
        if (BeginsAnotherStatement()) break;
        const std::string_view word = Take(WordLength(rest_));
        const bool is_rate = after_number_ && absl::StrContains(word, '/') && !sheet_.MeaningOf(word);  // "4ms/step"
        if (IsOneOf(word, {"nan", "inf"})) {
          TakeNumber(word);
        } else if (!is_rate && !IsOneOf(word, {"tensor", "array", "np.float32", "np.float64"})) {
          TakeWord(word);
        }
      } else if (const size_t length = absl::ascii_isalnum(before) && rest_[0] == '-' ? 0 : NumberLength(rest_)) {
        TakeNumber(Take(length));
      } else {
        TakeMark(Take(rest_.starts_with("  ") ? 2 : 1));
      }
    }
    Finish(text.substr(0, text.size() - rest_.size()));
    return text.size() - rest_.size();
  }

 private:
  std::string_view Take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
  }

  std::string_view InLog(std::string_view part) const {
    return part.empty() ? "" : line_.substr(part.data() - lower_.data(), part.size());
  }

  bool Has(Role role) const { return std::ranges::count(statement_.figures, role, &Figure::role) > 0; }

  bool BeginsAnotherStatement() const {
    if (statement_.epoch.empty() || !Has(Role::kLoss) || !(ends_phrase_ || phrase_.empty())) return false;
    std::string_view rest = rest_;
    if (absl::ConsumePrefix(&rest, "train")) rest = absl::StripLeadingAsciiWhitespace(rest);
    return absl::ConsumePrefix(&rest, "epoch") && IsDigitAt(rest, rest.find_first_not_of(" :=[#"));
  }

  void AddToWording(std::string_view piece) {
    if (statement_.figures.empty() && !in_bar_) {
      statement_.wording = 31 * statement_.wording + std::hash<std::string_view>()(piece);
    }
  }

  // At the comma in "loss_train, 0.9".
  bool NamesNextNumber() const {
    const std::string_view next = absl::StripLeadingAsciiWhitespace(rest_);
    if (phrase_.empty() || leads_with_value_ || !absl::StrContains(next.substr(0, NumberLength(next)), '.'))
      return false;
    const std::optional<Meaning> meaning = sheet_.MeaningOf(absl::StrJoin(phrase_, " "));
    return meaning && IsFigure(meaning->role);
  }

  void TakeMark(std::string_view mark) {
    const char c = mark[0];
    in_bar_ |= c == '|' && statement_.bar != Bar::kNone;
    if (!absl::ascii_isascii(c)) AddToWording(mark);
    if (c == ',' && NamesNextNumber()) return;
    if (c == ',' || c == ';' || c == '|') phrase_.clear(), after_number_ = false;
    // These end a phrase only if a word follows: "loss: 0.4", but "INFO: loss 0.4".
    ends_phrase_ |= mark.size() > 1 || !absl::ascii_isascii(c) || std::string_view(":=-[]{}<>*\t'\"").find(c) != kNone;
    if (c != ' ') last_mark_ = c;
  }

  void TakeWord(std::string_view word) {
    after_number_ = false, last_mark_ = 0;
    ++words_;
    AddToWording(word.substr(0, word.find_first_of("0123456789")));
    if (std::exchange(ends_phrase_, false) || phrase_.size() == kLongestPhrase) phrase_.clear();
    if (IsOneOf(word, {"info", "debug", "warning"})) return phrase_.clear();
    statement_.is_aside |= statement_.figures.empty() && MarksAnAside(word);
    has_ended_ |= IsOneOf(word, {"done", "finished", "complete", "completed", "ended"});
    if (word.find_first_of("_-") != kNone && PhaseOf(word) == Phase::kTest) {
      const std::vector<std::string> parts = WordsOf(word);  // "test_set" or "val_epoch".
      if (parts.size() == 2 && (IsFiller(parts[1]) || IsOneOf(parts[1], {"epoch", "step"}))) {
        TakeWord(parts[0]);
        return TakeWord(parts[1]);
      }
    }
    if (IsPhaseWord(word) && last_word_ != "std") earlier_phase_word_ = std::exchange(statement_.phase_word, word);
    if (word == "ema" && !statement_.phase_word.empty()) statement_.phase_word += " ema";  // Another model's figures.
    if (IsNoun(word)) noun_ = word;
    last_word_ = word;
    if (!IsFiller(word)) phrase_.emplace_back(word);
  }

  void TakeNumber(std::string_view number) {
    const std::optional<Counter> counter = CounterOf(number);
    const std::string last_word = std::exchange(last_word_, "");
    const char last_mark = std::exchange(last_mark_, 0);
    const bool follows_step = std::exchange(after_step_, false);
    after_number_ = true;
    if (counter && counter->total == 0 && IsOneOf(last_word, {"the", "on", "of", "over"}) && last_mark == 0) {
      // "step 10 of 469", or "accuracy on the 10000 test images".
      if (follows_step && last_word == "of") statement_.step->total = counter->position;
      return;
    }
    const bool is_counter = TakeAsNamedCounter(number, counter, last_word);
    if (!is_counter && counter && std::ranges::any_of(phrase_, IsNoun) && IsPartOfAName(last_mark)) {
      phrase_.emplace_back(number);
      return;
    }
    // "Loss after epoch 3: 0.4" goes on.
    const bool goes_on = is_counter && std::ranges::any_of(phrase_, IsNoun) &&
                         absl::StripLeadingAsciiWhitespace(rest_).find_first_of(":=i") == 0;
    if (!is_counter && !TakeAsFigure(number, last_word)) {
      if (counter) TakeAsUnnamedCounter(number, *counter, last_mark);
      has_other_results_ |=
          !counter && !phrase_.empty() && absl::StrContains(number, '.') && !absl::StrContains(number, ':');
      leads_with_value_ |= phrase_.empty() && statement_.figures.empty() && absl::StrContains(number, '.');
      noun_.clear();
      // In "val: 0.91, loss: 0.3" the word names its number, and no more.
      if (IsPhaseWord(last_word) && absl::StrContains(number, '.')) statement_.phase_word = earlier_phase_word_;
    }
    if (goes_on) {
      phrase_.pop_back();
    } else {
      phrase_.clear();
    }
  }

  // The number just taken, in "Acc @5 90.1" or "accuracy 5: 90.1".
  bool IsPartOfAName(char last_mark) const {
    return last_mark == '@' ||
           (last_mark == 0 && rest_.starts_with(": ") && IsDigitAt(rest_, rest_.find_first_not_of(": ")));
  }

  bool TakeAsNamedCounter(std::string_view number, const std::optional<Counter>& counter, std::string_view last_word) {
    // As in "Epoch(train) [1]".
    const auto name = std::find_if_not(phrase_.rbegin(), phrase_.rend(), IsPhaseWord);
    if (name == phrase_.rend() || (!last_word.empty() && IsFiller(last_word))) return false;
    if (name + 1 != phrase_.rend() && IsOneOf(name[1], {"per", "max", "total", "num", "number", "each", "every", "an",
                                                        "warmup", "best", "last", "time"})) {
      return false;
    }
    const std::optional<Meaning> meaning = sheet_.MeaningOf(*name);
    const std::optional<Role> role = meaning ? std::optional(meaning->role) : std::nullopt;
    const bool is_plural = meaning && (meaning->fit == Meaning::kDoubtful || role == Role::kSteps);
    if (role == Role::kEpoch && !is_plural) {
      double ignored = 0;
      if (!counter && (!absl::SimpleAtod(number, &ignored) || std::ranges::any_of(phrase_, IsNoun))) return false;
      if (statement_.epoch.empty()) statement_.epoch = InLog(number);
    } else if (counter && (role == Role::kStep || role == Role::kSteps) && (!is_plural || counter->total > 0)) {
      after_step_ = !statement_.step;
      if (!statement_.step) statement_.step = counter;
    } else if (counter &&
               (role == Role::kRank || (statement_.epoch.empty() && IsOneOf(*name, {"default", "gpu", "process"})))) {
      if (statement_.rank.empty()) statement_.rank = InLog(number);
    } else {
      return false;
    }
    return true;
  }

  bool TakeAsFigure(std::string_view number, std::string_view last_word) {
    const std::string& word = statement_.phase_word;
    if (phrase_.empty() || (phrase_.size() == 1 && last_word == "took" && number.ends_with('s'))) {
      if (!number.ends_with('s') || !IsOneOf(last_word, {"", "in", "took"})) return false;
      statement_.figures.push_back({"", Role::kTime, PhaseOf(word), word, InLog(number)});
      return true;
    }
    std::string name = absl::StrJoin(phrase_, " ");
    const auto only_qualifies = [](const std::string& part) { return IsPhaseWord(part) || IsNeutralWord(part); };
    if (!noun_.empty() && std::ranges::all_of(phrase_, only_qualifies) && absl::StrContains(number, '.') &&
        !IsLetterAt(number, number.size() - 1)) {
      absl::StrAppend(&name, " ", noun_);  // "loss train: 0.4, val: 0.5"
    }
    std::optional<Meaning> meaning = sheet_.MeaningOf(name);
    if (const std::optional<Meaning> own = sheet_.MeaningOf(phrase_.back()); !meaning && own && own->named_by_user()) {
      name = phrase_.back(), meaning = own;
    }
    if (!meaning || !IsFigure(meaning->role) || (meaning->role == Role::kLoss && number.ends_with('%'))) {
      TakeRunningMean(number, rest_);
      after_accuracy_ = std::ranges::any_of(phrase_, IsNoun);
      return false;
    }
    const Phase own_phase = PhaseOf(name);
    const bool has_own_phase = own_phase != Phase::kUnstated && !word.ends_with(" ema");
    statement_.figures.push_back({name, meaning->role, own_phase != Phase::kUnstated ? own_phase : PhaseOf(word),
                                  has_own_phase ? "" : word, InLog(number), InLog(TakeRunningMean(number, rest_))});
    after_accuracy_ = meaning->role == Role::kAccuracy;
    if (!IsPhaseWord(phrase_.back())) noun_.clear();
    return true;
  }

  void TakeAsUnnamedCounter(std::string_view number, const Counter& counter, char last_mark) {
    const bool in_brackets = last_mark == '[' || rest_.starts_with(']');
    const bool after_phase = !phrase_.empty() && IsPhaseWord(phrase_.back());
    const bool is_named = !phrase_.empty() && !after_phase && last_mark != '[' && last_mark != '|' && last_mark != ']';
    if (is_named || (std::exchange(after_accuracy_, false) && last_mark == '(')) return;  // "91% (910/1000)"
    if (counter.total > 0 || in_brackets ||
        (after_phase && IsTrainingWord(phrase_.back()) && statement_.epoch.empty())) {
      unnamed_.push_back(
          {InLog(number), counter, in_brackets, in_brackets || after_phase, !statement_.figures.empty()});
    }
  }

  // Of two unnamed counters before a loss, the first is the epoch: "[1, 200]", "Train: [14/300][0/1251]".
  void NameTheCounters() {
    const bool has_two = statement_.step ? !unnamed_.empty() && unnamed_[0].counter.total > 0
                                         : unnamed_.size() > 1 && !unnamed_[1].after_figure &&
                                               (unnamed_[1].in_brackets || statement_.bar != Bar::kNone);
    if (statement_.epoch.empty() && has_two && unnamed_[0].may_be_epoch && !unnamed_[0].after_figure &&
        Has(Role::kLoss) && PhaseOf(statement_.phase_word) != Phase::kTest) {
      statement_.epoch = unnamed_[0].text;
      statement_.epoch_is_unnamed = true;
      unnamed_.erase(unnamed_.begin());
    }
    for (const Unnamed& unnamed : unnamed_) {
      if (!statement_.step && (unnamed.counter.total > 0 || (unnamed.in_brackets && !statement_.epoch.empty()))) {
        statement_.step = unnamed.counter;
      }
    }
  }

  void Finish(std::string_view text) {
    // In "0.35 loss 0.91 acc" each name follows its number.
    if (leads_with_value_ && !phrase_.empty() && IsNoun(phrase_.back())) statement_.figures.clear();
    NameTheCounters();
    text = absl::StripTrailingAsciiWhitespace(text);
    if (phrase_.size() == 1 && IsPhaseWord(phrase_[0]) && (text.ends_with(')') || text.ends_with(']'))) {
      for (Figure& figure : statement_.figures) {  // "loss 0.4 (val)"
        if (figure.phase == Phase::kUnstated) figure.phase = PhaseOf(phrase_[0]), figure.phase_word = phrase_[0];
      }
    }
    statement_.is_heading = !statement_.phase_word.empty() && !has_ended_ && words_ <= kLongestHeading &&
                            (!has_other_results_ || statement_.bar != Bar::kNone);
    if (statement_.bar == Bar::kKeras) statement_.wording = 0;
  }

  struct Unnamed {
    std::string_view text;
    Counter counter;
    bool in_brackets;
    bool may_be_epoch;
    bool after_figure;
  };

  Sheet& sheet_;
  const std::string_view line_;
  const std::string_view lower_;
  Statement& statement_;

  std::string_view rest_;
  std::vector<std::string> phrase_;  // The words since the last number or separator, less fillers.
  std::string last_word_;            // Empty after a number.
  std::string noun_;                 // "loss" or "accuracy", until it gets a number of its own.
  std::string earlier_phase_word_;
  std::vector<Unnamed> unnamed_;
  int words_ = 0;
  char last_mark_ = 0;  // Since the last word or number, other than a space.
  bool ends_phrase_ = false;
  bool after_number_ = false;
  bool after_step_ = false;
  bool after_accuracy_ = false;
  bool in_bar_ = false;
  bool has_ended_ = false;
  bool has_other_results_ = false;
  bool leads_with_value_ = false;
};

size_t FindAny(std::string_view text, std::initializer_list<std::string_view> pieces) {
  size_t first = kNone;
  for (const std::string_view piece : pieces) first = std::min(first, text.find(piece));
  return first;
}

}  // namespace

std::vector<Statement> StatementsOf(std::string_view line, int number, Sheet& sheet) {
  line = line.substr(0, kLongestLine);
  std::string lower = absl::AsciiStrToLower(line);
  BlankTimestamps(lower);
  std::string_view rest = lower;
  const std::string_view prefix = TakeLauncherPrefix(rest);
  std::vector<Statement> statements;
  while (!rest.empty()) {
    Statement& statement = statements.emplace_back();
    if (!prefix.empty()) statement.rank = line.substr(prefix.data() - lower.data(), prefix.size());
    // What is printed while tqdm runs lands right behind its bar.
    const size_t bar = FindAny(rest, {"%|", "it/s,", "it/s]", "s/it,", "s/it]"});
    const size_t end = std::min(bar == kNone ? kNone : rest.find(']', bar), rest.size() - 1) + 1;
    if (bar != kNone) {
      statement.bar = Bar::kTqdm;
    } else if (FindAny(rest, {"[==", "[=>", "[>.", "[..", "━"}) != kNone) {
      statement.bar = absl::StrContains(rest, "it/s") ? Bar::kTqdm : Bar::kKeras;
    }
    const size_t length = Scanner(sheet, line, lower, statement).Scan(rest.substr(0, end));
    statement.row = sheet.RowAt(number, line.substr(rest.data() - lower.data(), length));
    rest.remove_prefix(length);
  }
  return statements;
}

}  // namespace lockstep::analysis
