#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "experiments/analysis/logs/formats.h"
#include "nlohmann/json.hpp"

namespace lockstep::analysis {
namespace {

// Collects the scalars of each outermost object under names such as "train.loss". Lists within objects are skipped.
// Events instead of a tree, since a log may have millions of lines.
class ObjectCollector final : public nlohmann::json::json_sax_t {
 public:
  explicit ObjectCollector(Sheet& sheet) : sheet_(sheet) {}

  // Adds a row for each object in `text`, or none if it is not JSON.
  bool AddRows(std::string_view text, int line) {
    if (text.empty() || (!Parse(text) && !Parse(Mended(text)))) return false;
    size_t next = 0;
    for (const size_t end : object_ends_) {
      sheet_.rows.push_back({line});
      for (; next < end; ++next) sheet_.AddCell(values_[next].first, values_[next].second);
    }
    return true;
  }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool number_integer(number_integer_t value) override { return Add(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return Add(std::to_string(value)); }
  bool number_float(number_float_t, const string_t& text) override { return Add(text); }
  bool string(string_t& text) override { return Add(text); }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception&) override { return false; }

  bool start_object(size_t) override {
    if (name_starts_.empty()) name_.clear();
    if (!name_.empty()) name_.push_back('.');
    name_starts_.push_back(name_.size());
    return name_starts_.size() <= kMaxDepth;
  }

  bool key(string_t& key) override {
    name_.resize(name_starts_.back());
    name_ += key;
    return true;
  }

  bool end_object() override {
    name_starts_.pop_back();
    if (name_starts_.empty()) object_ends_.push_back(values_.size());
    return true;
  }

  bool start_array(size_t) override {
    if (!name_starts_.empty()) ++open_lists_;
    return true;
  }

  bool end_array() override {
    if (!name_starts_.empty()) --open_lists_;
    return true;
  }

 private:
  static constexpr size_t kMaxDepth = 32;

  // Python writes NaN and Infinity bare, and the lines of several ranks can run together.
  static std::string Mended(std::string_view text) {
    return absl::StrCat("[",
                        absl::StrReplaceAll(text, {{"NaN", R"("nan")"},
                                                   {"-Infinity", R"("-inf")"},
                                                   {"Infinity", R"("inf")"},
                                                   {"}{", "},{"},
                                                   {",}", "}"},
                                                   {", }", "}"}}),
                        "]");
  }

  bool Parse(std::string_view text) {
    values_.clear();
    object_ends_.clear();
    name_starts_.clear();
    open_lists_ = 0;
    return nlohmann::json::sax_parse(text.begin(), text.end(), this);
  }

  bool Add(const std::string& text) {
    if (name_starts_.empty() || open_lists_ > 0) return true;
    if (Column* column = sheet_.FindOrAddColumn(name_)) values_.emplace_back(column, text);
    return true;
  }

  Sheet& sheet_;
  std::string name_;
  std::vector<size_t> name_starts_;
  int open_lists_ = 0;
  std::vector<std::pair<Column*, std::string>> values_;
  std::vector<size_t> object_ends_;
};

}  // namespace

absl::Status ReadJson(std::string_view text, Sheet& sheet) {
  ObjectCollector collector(sheet);
  sheet.format = "JSON";
  const std::string_view whole = absl::StripAsciiWhitespace(text);
  if (whole.starts_with('[') && whole.ends_with(']') && collector.AddRows(whole, 1)) return absl::OkStatus();

  sheet.format = "JSON Lines";
  std::vector<int> broken;
  for (Lines lines(text); lines.Next();) {
    const size_t open = lines.text().find('{');
    if (open == std::string_view::npos) continue;
    const std::string_view rest = lines.text().substr(open);
    if (!absl::StripLeadingAsciiWhitespace(rest.substr(1)).starts_with('"')) continue;
    if (!collector.AddRows(rest.substr(0, rest.rfind('}') + 1), lines.number()) &&
        absl::StrContainsIgnoreCase(rest, "epoch")) {
      broken.push_back(lines.number());
    }
  }
  if (!broken.empty()) {
    sheet.WarnAt(broken.front(), "this is not whole JSON. Left out: ", Counted(std::ssize(broken), "such line"), ".");
  }
  return absl::OkStatus();
}

}  // namespace lockstep::analysis
