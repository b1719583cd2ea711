#include "data/sources/image_listing.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "data/sources/folder.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

const Names kTrainWords = {"train", "training"};
const Names kTestWords = {"val", "valid", "validation", "test", "testing"};

// All that torchvision takes.
bool IsNamedAsImage(std::string_view name) {
  return std::ranges::any_of(std::initializer_list<std::string_view>{".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".bmp",
                                                                     ".tif", ".tiff", ".webp"},
                             [&](std::string_view suffix) { return absl::EndsWithIgnoreCase(name, suffix); });
}

absl::StatusOr<Names> Subfolders(const fs::path& folder) {
  ASSIGN_OR_RETURN(Names names, ListFolder(folder));
  std::erase_if(names, [&](const std::string& name) { return !IsFolder(folder / name); });
  return names;
}

// Collects the images in and below `folder` by the path of their own folder, which is how torchvision sorts them.
absl::Status Walk(const fs::path& folder, std::vector<fs::path> above, std::map<std::string, Names>& images,
                  std::vector<fs::path>& strays) {
  for (const fs::path& ancestor : above) {
    if (std::error_code ignored; fs::equivalent(ancestor, folder, ignored)) {
      return Invalid(folder.string(), " is a link back to ", ancestor.string(), ".\nRemove the link.");
    }
  }
  above.push_back(folder);
  ASSIGN_OR_RETURN(const Names names, ListFolder(folder));
  for (const std::string& name : names) {
    if (IsFolder(folder / name)) {
      RETURN_IF_ERROR(Walk(folder / name, above, images, strays));
    } else if (IsNamedAsImage(name)) {
      images[folder].push_back(name);
    } else {
      strays.push_back(folder / name);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ImageFiles> ListSplit(const fs::path& folder, const Names& classes, std::vector<fs::path>& strays) {
  ImageFiles listing;
  ASSIGN_OR_RETURN(const Names present, Subfolders(folder));
  for (const std::string& name : present) {
    const auto found = std::ranges::lower_bound(classes, name);
    if (found == classes.end() || *found != name) {
      return Invalid((folder / name).string(), " is a class that the training images don't have.",
                     DidYouMean(name, classes), "\nRename or remove that folder.");
    }
    std::map<std::string, Names> images;
    RETURN_IF_ERROR(Walk(folder / name, {folder}, images, strays));
    for (const auto& [parent, files] : images) {
      for (const std::string& file : files) listing.files.push_back(fs::path(parent) / file);
    }
    listing.labels.resize(listing.files.size(), found - classes.begin());
  }
  return listing;
}

// The subfolder that is called the earliest of `words`, in any case.
std::optional<std::string> Called(const Names& subfolders, const Names& words) {
  for (const std::string& word : words) {
    for (const std::string& subfolder : subfolders) {
      if (absl::EqualsIgnoreCase(subfolder, word)) return subfolder;
    }
  }
  return std::nullopt;
}

bool HoldsFoldersAndNoImages(const fs::path& folder) {
  return !Subfolders(folder).value_or(Names()).empty() &&
         std::ranges::none_of(ListFolder(folder).value_or(Names()), IsNamedAsImage);
}

// The subfolders that hold folders, and whose names have one of `words` in them: seg_train, Train2017, TrainingSet.
Names Mentioning(const fs::path& root, const Names& subfolders, const Names& words) {
  Names found;
  for (const std::string& word : words) {
    for (const std::string& subfolder : subfolders) {
      std::string letters = absl::AsciiStrToLower(subfolder);
      std::ranges::replace_if(letters, [](char c) { return !absl::ascii_isalpha(c); }, ' ');
      const Names parts = absl::StrSplit(letters, ' ');
      const auto is_word = [&word](const std::string& part) {
        return part == word || part == word + "set" || part == word + "data" || part == word + "images";
      };
      if (std::ranges::any_of(parts, is_word) && HoldsFoldersAndNoImages(root / subfolder)) found.push_back(subfolder);
    }
  }
  return found;
}

struct SplitNames {
  std::optional<std::string> train;  // None where the classes are at the top.
  std::optional<std::string> test;
};

absl::StatusOr<SplitNames> FindSplits(const fs::path& root, const Names& top, bool for_testing) {
  SplitNames plain = {Called(top, kTrainWords), Called(top, kTestWords)};
  // A folder of vehicles has a class called train, with images rather than classes in it.
  if (plain.train && (plain.test || !Subfolders(root / *plain.train).value_or(Names()).empty())) return plain;
  const Names train = Mentioning(root, top, kTrainWords), test = Mentioning(root, top, kTestWords);
  if (train.empty() && test.empty()) return SplitNames();
  if (train.size() == 1 && !test.empty()) return SplitNames{train[0], test[0]};
  const std::string& split = train.empty() ? test[0] : train[0];
  if (top.size() == 1 && (for_testing || !train.empty())) return SplitNames{split};
  return Invalid((root / split).string(), " holds folders, so it may be a split of the data or a class.\n",
                 "If it is a split, give it as --data-dir, or call the splits train and test. If it is a class, rename "
                 "it.");
}

// An archive often unpacks to a folder inside one of the same name.
fs::path Innermost(const fs::path& folder) {
  const fs::path inner = folder / folder.filename();
  return Subfolders(folder).value_or(Names()).size() == 1 && HoldsFoldersAndNoImages(inner) ? inner : folder;
}

// Splits under other names, or inside the classes, look like this too.
bool ShareTheirSubfolders(const fs::path& folder, const Names& classes) {
  const Names first = Subfolders(folder / classes[0]).value_or(Names());
  return classes.size() > 1 && first.size() > 1 && first == Subfolders(folder / classes[1]).value_or(Names());
}

}  // namespace

absl::StatusOr<ImageListing> ListImages(const fs::path& root, bool for_testing) {
  const absl::StatusOr<Names> top = Subfolders(root);
  if (!top.ok())
    return Invalid(top.status().message(), "\nGive --data-dir a folder with a subfolder of images for each class.");
  ASSIGN_OR_RETURN(const SplitNames splits, FindSplits(root, *top, for_testing));
  const fs::path train_folder = splits.train ? Innermost(root / *splits.train) : root;
  ImageListing listing;
  ASSIGN_OR_RETURN(listing.classes, Subfolders(train_folder));
  const Names& classes = listing.classes;
  if (classes.size() < (for_testing ? 1 : 2)) {
    return Invalid(train_folder.string(), " has ", Counted(classes.size(), "class folder"),
                   ".\nGive --data-dir a folder with a subfolder of images for each ",
                   for_testing ? "class." : "of two or more classes.");
  }
  std::vector<fs::path> strays;
  ASSIGN_OR_RETURN(listing.train, ListSplit(train_folder, classes, strays));
  for (int64_t label = 0; label < std::ssize(classes); ++label) {
    if (std::ranges::binary_search(listing.train.labels, label)) continue;
    return Invalid((train_folder / classes[label]).string(), " has no image.\nAdd some, or remove that folder.");
  }
  if (splits.test) {
    ASSIGN_OR_RETURN(listing.test, ListSplit(Innermost(root / *splits.test), classes, strays));
  }
  for (const std::string& name : *top) {
    if (!splits.train || name == splits.train || (name == splits.test && !listing.test.files.empty())) continue;
    listing.notes.push_back(absl::StrCat((root / name).string(), " is not used",
                                         name == splits.test ? ": it has no class folders with images." : "."));
  }
  if (ShareTheirSubfolders(train_folder, classes)) {
    listing.notes.push_back(absl::StrCat(classes[0], " and ", classes[1], " in ", train_folder.string(),
                                         " are taken as classes, though they hold folders of the same names.\n",
                                         "Data that is split goes in train/CLASS and test/CLASS."));
  }
  if (!strays.empty()) {
    listing.notes.push_back(absl::StrCat("left out ", Counted(strays.size(), "file"),
                                         " not named as an image, such as ", strays[0].string(), "."));
  }
  return listing;
}

}  // namespace lockstep::data
