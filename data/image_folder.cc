#include "data/image_folder.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/text.h"
#include "data/folder.h"
#include "data/image.h"
#include "data/resize.h"
#include "data/unpack.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

struct Listing {
  std::vector<fs::path> files;
  std::vector<int64_t> labels;
};

// All that torchvision takes. Those that can't be decoded are errors rather than strays, since
// leaving them out would silently train on less than the user meant.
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

absl::StatusOr<Listing> ListSplit(const fs::path& folder, const Names& classes, std::vector<fs::path>& strays) {
  Listing listing;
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

absl::StatusOr<Split> ReadImage(const fs::path& file, int64_t image_size, const SizeLimit& limit) {
  const absl::StatusOr<Blob> blob = MapFile(file);
  absl::StatusOr<Split> image = blob.ok() ? DecodeImage(*blob, limit) : blob.status();
  if (absl::IsResourceExhausted(image.status())) return image;
  if (!image.ok()) return Invalid(image.status().message(), "\nReplace it with a PNG or JPEG, or remove it.");
  if (image_size == 0 || (image->height == image_size && image->width == image_size)) return image;
  return Resized(*image, image_size);
}

// Runs job(0) to job(count - 1) on all cores. Returns the failure with the lowest index, whatever the timing.
absl::Status RunInParallel(int64_t count, absl::FunctionRef<absl::Status(int64_t)> job) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  std::map<int64_t, absl::Status> failures;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) {
      const absl::Status status = job(index);
      if (status.ok()) continue;
      next = count;
      const std::scoped_lock lock(mutex);
      failures[index] = status;
    }
  };
  cpu_set_t allowed;
  const int64_t cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::vector<std::future<void>> helpers;
  // `deferred` is for when no more threads may be started.
  for (int64_t i = 1; i < std::min(cores, count); ++i)
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return failures.empty() ? absl::OkStatus() : failures.begin()->second;
}

// `first` is the image in `first_file`, whose size all must have.
absl::StatusOr<Split> DecodeAll(const Listing& listing, const Split& first, const fs::path& first_file,
                                int64_t image_size, const SizeLimit& limit) {
  Split split = {.count = std::ssize(listing.files),
                 .height = first.height,
                 .width = first.width,
                 .channels = first.channels,
                 .labels = listing.labels};
  split.pixels.resize(split.count * split.image_bytes());
  RETURN_IF_ERROR(RunInParallel(split.count, [&](int64_t index) -> absl::Status {
    ASSIGN_OR_RETURN(const Split image, ReadImage(listing.files[index], image_size, limit));
    if (image.height != first.height || image.width != first.width) {
      return Invalid(listing.files[index].string(), " is ", image.width, " x ", image.height, " pixels, but ",
                     first_file.string(), " is ", first.width, " x ", first.height,
                     ".\nSet image_size to bring all images to one size.");
    }
    std::ranges::copy(image.pixels, split.pixels.begin() + index * split.image_bytes());
    return absl::OkStatus();
  }));
  return split;
}

// The subfolder that has the earliest of `names`, in any case.
std::optional<std::string> Choose(const Names& subfolders, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    for (const std::string& subfolder : subfolders) {
      if (absl::EqualsIgnoreCase(subfolder, name)) return subfolder;
    }
  }
  return std::nullopt;
}

// Finds the classes and both splits' files, and notes what it passes over.
absl::Status ListDataset(const fs::path& root, Dataset& dataset, Listing& train, Listing& test) {
  absl::StatusOr<Names> top = Subfolders(root);
  if (!top.ok())
    return Invalid(top.status().message(), "\nGive --data-dir a folder with a subfolder of images for each class.");
  std::optional<std::string> train_name = Choose(*top, {"train", "training"});
  const std::optional<std::string> test_name = Choose(*top, {"val", "valid", "validation", "test", "testing"});
  // A folder of vehicles has a class called train, with images rather than classes in it.
  if (train_name && !test_name && Subfolders(root / *train_name).value_or(Names()).empty()) train_name.reset();
  const fs::path train_folder = train_name ? root / *train_name : root;
  ASSIGN_OR_RETURN(dataset.class_names, Subfolders(train_folder));
  dataset.classes = std::ssize(dataset.class_names);
  if (dataset.classes < 2) {
    return Invalid(train_folder.string(), " has ", Counted(dataset.classes, "class folder"),
                   ".\nGive --data-dir a folder with a subfolder of images for each of two or more classes.");
  }
  std::vector<fs::path> strays;
  ASSIGN_OR_RETURN(train, ListSplit(train_folder, dataset.class_names, strays));
  for (int64_t label = 0; label < dataset.classes; ++label) {
    if (std::ranges::binary_search(train.labels, label)) continue;
    return Invalid((train_folder / dataset.class_names[label]).string(),
                   " has no PNG or JPEG image.\nAdd some, or remove that folder.");
  }
  if (train_name && test_name) {
    ASSIGN_OR_RETURN(test, ListSplit(root / *test_name, dataset.class_names, strays));
  }
  for (const std::string& name : *top) {
    if (!train_name || name == train_name || (name == test_name && !test.files.empty())) continue;
    dataset.notes.push_back(absl::StrCat((root / name).string(), " is not used",
                                         name == test_name ? ": it has no class folders with images." : "."));
  }
  if (!strays.empty()) {
    dataset.notes.push_back(absl::StrCat("left out ", Counted(strays.size(), "file"),
                                         " not named .png, .jpg or .jpeg, such as ", strays[0].string(), "."));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Dataset> ReadImageFolder(const fs::path& root, int64_t image_size, const SizeLimit& limit) {
  Dataset dataset = {.location = root};
  Listing train;
  Listing test;
  RETURN_IF_ERROR(ListDataset(root, dataset, train, test));
  ASSIGN_OR_RETURN(const Split first, ReadImage(train.files[0], image_size, limit));
  const size_t count = train.files.size() + test.files.size();
  const absl::Status fits = limit.Check(
      absl::StrCat(root.string(), ", with ", count, " images of ", first.width, " x ", first.height, " pixels,"),
      1.0 * count * first.image_bytes());
  if (!fits.ok()) return absl::Status(fits.code(), absl::StrCat(fits.message(), " Setting image_size shrinks them."));
  ASSIGN_OR_RETURN(dataset.train, DecodeAll(train, first, train.files[0], image_size, limit));
  ASSIGN_OR_RETURN(dataset.test, DecodeAll(test, first, train.files[0], image_size, limit));
  return dataset;
}

}  // namespace lockstep::data
