// Three shapes of JSON hold a curve:
//
//   {"epoch": 1, "loss": 2.1}                         an object a line, among any other lines
//   {"log_history": [{"epoch": 1, "loss": 2.1}]}      a document with lists of objects, such as trainer_state.json
//   {"loss": [2.1, 1.4], "val_loss": [2.0, 1.5]}      a document with a list for each figure, such as a Keras history

#include "nlohmann/json.hpp"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "experiments/logs/formats.h"

namespace lockstep::analysis {
namespace {

// Python writes NaN and Infinity bare. Each replacement keeps the length, and so the place of all that follows.
std::string Mended(std::string_view text) {
  return absl::StrReplaceAll(
      text,
      {{"NaN", R"("N")"}, {"-Infinity", R"("-inf"   )"}, {"Infinity", R"("inf"   )"}, {",}", " }"}, {", }", "  }"}});
}

// As in "type": "val" or "event": "train_epoch", whatever the key.
bool NamesAPhase(std::string_view text) {
  if (text.empty() || text.size() > 20 || !absl::ascii_isalpha(text.front()) || PhaseOf(text) == Phase::kUnstated)
    return false;
  const std::vector<std::string> words = WordsOf(text);
  return words.size() == 1 || (words.size() == 2 && IsNeutralWord(words[1]));
}

// Tells how far the parser has read, which its events don't.
struct Cursor {
  // NOLINTBEGIN(readability-identifier-naming)
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;
  // NOLINTEND(readability-identifier-naming)

  reference operator*() const { return *at; }
  Cursor& operator++() {
    ++at, ++*count;
    return *this;
  }
  bool operator==(const Cursor& other) const { return at == other.at; }

  std::string_view::iterator at;
  size_t* count;
};

// An object that makes a row, or a list that makes a column.
struct Part {
  std::string name;  // Of the list, or of the list that the object is in.
  size_t begin = 0;
  size_t end = 0;
  std::vector<std::pair<Column*, std::string>> values;
};

// Collects scalars under names such as "train.loss". Events instead of a tree, since a log may have millions of rows.
class Collector final : public nlohmann::json::json_sax_t {
 public:
  // In a document, the objects that make rows are those in lists. Else they are the outermost.
  Collector(Sheet& sheet, bool document) : sheet_(sheet), document_(document) {}

  bool Parse(std::string_view text) {
    objects.clear(), lists.clear(), open_.clear(), name_.clear();
    read_ = 0, object_depth_ = 0, has_own_loss = false;
    return nlohmann::json::sax_parse(Cursor{text.begin(), &read_}, Cursor{text.end(), &read_}, this);
  }

  bool null() override { return Add(""); }
  bool boolean(bool value) override { return Add(value ? "true" : "false"); }
  bool binary(binary_t&) override { return true; }
  bool number_integer(number_integer_t value) override { return Add(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return Add(std::to_string(value)); }
  bool number_float(number_float_t, const string_t& text) override { return Add(text); }
  bool string(string_t& text) override { return Add(text == "N" ? "nan" : text); }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception&) override { return false; }

  bool start_object(size_t) override {
    const bool makes_a_row = object_depth_ == 0 && (!document_ || (!open_.empty() && open_.back().is_list));
    if (makes_a_row) objects.push_back({name_, read_ - 1});
    if (!Open(false)) return false;
    if (makes_a_row) object_depth_ = open_.size();
    return true;
  }

  bool key(string_t& key) override {
    name_.resize(open_.back().name_size);
    // pandas writes a list as an object with its indices for keys.
    open_.back().is_list =
        object_depth_ == 0 && !key.empty() && key.find_first_not_of("0123456789") == std::string::npos;
    if (open_.back().is_list) return true;
    key_begin_ = read_ - std::min(read_, key.size() + 2);
    absl::StrAppend(&name_, ".", key);
    return true;
  }

  bool end_object() override {
    if (open_.size() == object_depth_) objects.back().end = read_, object_depth_ = 0;
    return end_array();
  }

  bool start_array(size_t) override { return Open(true); }

  bool end_array() override {
    name_.resize(open_.back().name_size);
    open_.pop_back();
    return true;
  }

  std::vector<Part> objects;
  std::vector<Part> lists;
  bool has_own_loss = false;  // Outside of any list, so that the document is one row.

 private:
  static constexpr size_t kMaxDepth = 32;

  struct Level {
    bool is_list;
    size_t name_size;
  };

  bool Open(bool is_list) {
    open_.push_back({is_list, name_.size()});
    return open_.size() <= kMaxDepth;
  }

  bool Add(const std::string& text) {
    const auto lists_around =
        std::count_if(open_.begin() + object_depth_, open_.end(), [](Level l) { return l.is_list; });
    const size_t start = 1 + (object_depth_ > 0 ? open_[object_depth_ - 1].name_size : 0);
    if (name_.size() <= start || lists_around > (object_depth_ > 0 ? 0 : 1)) return true;
    Column* column = sheet_.FindOrAddColumn(std::string_view(name_).substr(start));
    if (object_depth_ > 0) {
      if ((column == nullptr || column->meaning.role == Role::kMetric) && NamesAPhase(text))
        column = sheet_.FindOrAddColumn("set");
      if (column != nullptr) objects.back().values.emplace_back(column, text);
    } else if (column != nullptr && lists_around == 0) {
      has_own_loss |= open_.size() == 1 && column->meaning.role == Role::kLoss && StartsLikeANumber(text) &&
                      column->meaning.fit != Meaning::kDoubtful;
    } else if (column != nullptr) {
      if (lists.empty() || lists.back().name != name_) lists.push_back({name_, key_begin_});
      lists.back().values.emplace_back(column, text);
      lists.back().end = read_;
    }
    return true;
  }

  Sheet& sheet_;
  const bool document_;
  size_t read_ = 0;
  size_t key_begin_ = 0;
  std::string name_;  // The keys that lead here, each after a point.
  std::vector<Level> open_;
  size_t object_depth_ = 0;  // Of the object that makes a row, or 0 outside of one.
};

class DocumentReader {
 public:
  explicit DocumentReader(Sheet& sheet) : sheet_(sheet) {}

  void AddObjects(const std::vector<Part>& objects) {
    for (const Part& object : objects) {
      if (object.values.empty()) continue;
      sheet_.rows.push_back(RowOf(object));
      // As in {"train": [...], "val": [...]} and in {"sgd": [...], "adam": [...]}.
      if (object.name != objects.front().name || object.name != objects.back().name) {
        sheet_.AddCell(sheet_.FindOrAddColumn(PhaseOf(object.name) == Phase::kUnstated ? "run" : "set"),
                       std::string_view(object.name).substr(object.name.empty() ? 0 : 1));
      }
      for (const auto& [column, text] : object.values) sheet_.AddCell(column, text);
    }
  }

  // Each list gets rows of its own, so that a figure's origin is its own list.
  void AddLists(const std::vector<Part>& lists) {
    const Part* loss = BestList(lists, Role::kLoss, std::nullopt);
    if (loss == nullptr) return;
    const size_t length = loss->values.size();
    const Part* counter = BestList(lists, Role::kEpoch, length);
    if (counter == nullptr) counter = BestList(lists, Role::kStep, length);
    // Nobody tests after every step. A list of losses alone may be of steps.
    const bool of_epochs = BestList(lists, Role::kTestLoss, length) || BestList(lists, Role::kAccuracy, length) ||
                           MeaningOf(*loss).span == Span::kEpoch;
    Column* place =
        counter != nullptr ? counter->values.front().first : sheet_.FindOrAddColumn(of_epochs ? "epoch" : "step");
    for (const Part& list : lists) {
      const Row row = RowOf(list);
      if (list.values.size() != length && MeaningOf(list).is_test_figure()) {
        sheet_.WarnAt(row, "'", list.values.front().first->name, "' is left out: it has ", list.values.size(),
                      " values and the loss has ", length, ", so their epochs are unknown.");
      }
      for (size_t i = 0; i < length && list.values.size() == length && &list != counter; ++i) {
        sheet_.rows.push_back(row);
        sheet_.AddCell(place, counter != nullptr ? counter->values[i].second : std::to_string(i + 1));
        sheet_.AddCell(list.values[i].first, list.values[i].second);
      }
    }
  }

 private:
  static const Meaning& MeaningOf(const Part& list) { return list.values.front().first->meaning; }

  static const Part* BestList(const std::vector<Part>& lists, Role role, std::optional<size_t> length) {
    const Part* best = nullptr;
    for (const Part& list : lists) {
      if (MeaningOf(list).role != role || (length && list.values.size() != length)) continue;
      if (best == nullptr || MeaningOf(list).fit > MeaningOf(*best).fit) best = &list;
    }
    return best;
  }

  // Parts must come in their order.
  Row RowOf(const Part& part) {
    line_ += static_cast<int>(std::ranges::count(sheet_.text().substr(counted_, part.begin - counted_), '\n'));
    counted_ = part.begin;
    return sheet_.RowAt(line_, sheet_.text().substr(part.begin, part.end - part.begin));
  }

  Sheet& sheet_;
  size_t counted_ = 0;
  int line_ = 1;
};

bool HasLoss(const Part& part) {
  return std::ranges::any_of(part.values, [](const auto& value) {
    return value.first->meaning.role == Role::kLoss || value.first->meaning.role == Role::kValue;
  });
}

bool ReadDocument(Sheet& sheet) {
  const std::string_view text = absl::StripAsciiWhitespace(sheet.text());
  if (!text.starts_with('[') && !text.starts_with('{')) return false;
  Collector collector(sheet, true);
  const bool needs_mending = absl::StrContains(text, "NaN") || absl::StrContains(text, "Infinity");
  if (!collector.Parse(sheet.text()) && !(needs_mending && collector.Parse(Mended(sheet.text())))) return false;
  if (collector.has_own_loss && !absl::StrContains(text, '\n')) return false;
  sheet.format = "JSON";
  if (std::ranges::any_of(collector.objects, HasLoss)) {
    DocumentReader(sheet).AddObjects(collector.objects);
  } else {
    DocumentReader(sheet).AddLists(collector.lists);
  }
  return !sheet.rows.empty();
}

}  // namespace

absl::Status ReadJson(Sheet& sheet) {
  if (ReadDocument(sheet)) return absl::OkStatus();
  sheet.format = "JSON Lines";
  Collector collector(sheet, false);
  std::optional<Row> first_broken;
  int broken = 0;
  for (Lines lines(sheet.text()); lines.Next();) {
    const size_t open = lines.text().find('{');
    if (open == std::string_view::npos) continue;
    const std::string_view rest = lines.text().substr(open);
    if (!absl::StripLeadingAsciiWhitespace(rest.substr(1)).starts_with('"')) continue;
    const std::string_view whole = rest.substr(0, rest.rfind('}') + 1);
    // The lines of several ranks can run together.
    if (whole.empty() ||
        (!collector.Parse(whole) &&
         !collector.Parse(absl::StrCat("[", absl::StrReplaceAll(Mended(whole), {{"}{", "},{"}}), "]")))) {
      const bool matters = absl::StrContainsIgnoreCase(rest, "epoch") || absl::StrContainsIgnoreCase(rest, "loss");
      if (matters && broken++ == 0) first_broken = sheet.RowAt(lines.number(), rest);
      continue;
    }
    for (const Part& object : collector.objects) {
      sheet.AddRow(lines.number(), whole);
      for (const auto& [column, text] : object.values) sheet.AddCell(column, text);
    }
  }
  if (first_broken)
    sheet.WarnAt(*first_broken, "this is not whole JSON. Left out: ", Counted(broken, "such line"), ".");
  return absl::OkStatus();
}

}  // namespace lockstep::analysis
