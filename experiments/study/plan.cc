#include "experiments/study/plan.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace lockstep::study {

std::vector<PlannedRun> Plan(const Study& study) {
  std::vector<std::string> folders;
  size_t rounds = 0;
  for (const Variant& variant : study.variants) {
    std::string folder = FolderName(variant.name);
    for (int number = 2; std::ranges::count(folders, folder) > 0; ++number)
      folder = absl::StrCat(FolderName(variant.name), "-", number);
    folders.push_back(folder);
    rounds = std::max(rounds, variant.seeds.size());
  }
  std::vector<PlannedRun> runs;
  for (size_t round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < study.variants.size(); ++turn) {
      const size_t index = (round + turn) % study.variants.size();
      const Variant& variant = study.variants[index];
      if (round >= variant.seeds.size()) continue;
      PlannedRun& run = runs.emplace_back(static_cast<int>(index), variant.config);
      run.config.name = variant.name;
      run.program = variant.program;
      run.config.seed = variant.seeds[round];
      run.folder = absl::StrCat(folders[index], "/seed-", run.config.seed);
    }
  }
  return runs;
}

std::string FolderName(const std::string& name) {
  constexpr size_t kLongest = 80;
  std::string folder;
  for (const char c : name.substr(0, kLongest)) {
    // Points stay only within numbers, so that no folder is hidden or takes the name of a report's file.
    if (absl::ascii_isalnum(c) || c == '_' || (c == '.' && !folder.empty() && absl::ascii_isdigit(folder.back()))) {
      folder.push_back(c);
    } else if (!folder.empty() && !folder.ends_with('-')) {
      folder.push_back('-');
    }
  }
  if (folder.ends_with('-')) folder.pop_back();
  return folder.empty() ? "unnamed" : folder;
}

std::optional<std::string> CloseSeedsWarning(const Study& study) {
  for (const Variant& variant : study.variants) {
    std::vector<int64_t> seeds = variant.seeds;
    std::ranges::sort(seeds);
    const auto close =
        std::ranges::adjacent_find(seeds, [&](int64_t a, int64_t b) { return b - a < variant.config.epochs; });
    if (!variant.program.command.empty() || !variant.config.reshuffle || close == seeds.end()) continue;
    return absl::StrCat("Seeds ", close[0], " and ", close[1],
                        " share orders of the data, since an epoch is shuffled by seed + epoch. ",
                        "Choose seeds at least ", variant.config.epochs, " apart.");
  }
  return std::nullopt;
}

}  // namespace lockstep::study
