#include "experiments/logs/formats/events.h"

#include <charconv>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "experiments/logs/vocabulary.h"

namespace lockstep::analysis {
namespace {

// A float's 0.41 is 0.4099999964 as a double.
std::string ShortestText(double value) {
  char text[32];
  const auto single = static_cast<float>(value);
  return single == value ? std::string(text, std::to_chars(text, text + sizeof(text), single).ptr) : ExactText(value);
}

}  // namespace

std::string PhaseWordOfFolder(std::string_view name) {
  const std::vector<std::string> words = WordsOf(name);
  return !words.empty() && PhaseOf(words.back()) != Phase::kUnstated ? words.back() : "";
}

absl::Status EventLog::Add(const std::filesystem::path& file, std::string_view bytes) {
  std::error_code ignored;
  const std::string folder = std::filesystem::absolute(file, ignored).lexically_normal().parent_path().filename();
  const absl::StatusOr<bool> is_whole = trainers::ReadScalars(bytes, by_folder_[folder]);
  RETURN_IF_ERROR(Prefixed(is_whole.status(), file.string(), " "));
  if (!*is_whole) warnings_.push_back(absl::StrCat(file.string(), ": the last event is cut short, and is left out."));
  return absl::OkStatus();
}

std::string EventLog::Table() const {
  std::string table = "step\ttag\tvalue\n";
  for (const auto& [folder, scalars] : by_folder_) {
    const std::string phase = PhaseWordOfFolder(folder);
    for (const trainers::Scalar& scalar : scalars) {
      const std::string prefix = !phase.empty() && PhaseOf(scalar.tag) == Phase::kUnstated ? phase + "/" : "";
      absl::StrAppend(&table, scalar.step, "\t", prefix,
                      absl::StrReplaceAll(scalar.tag, {{"\t", " "}, {"\n", " "}, {"\r", " "}, {"\"", "'"}}), "\t",
                      ShortestText(scalar.value), "\n");
    }
  }
  return table;
}

}  // namespace lockstep::analysis
