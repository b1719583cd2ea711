#include "data/image_source.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <vector>

#include "base/status.h"

namespace lockstep::data {
namespace {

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

void Copy(const Split& from, int64_t from_image, Split& to, int64_t to_image) {
  const int64_t size = to.image_bytes();
  if (to.has_floats()) std::copy_n(&from.floats[from_image * size], size, &to.floats[to_image * size]);
  if (!to.has_floats()) std::copy_n(&from.pixels[from_image * size], size, &to.pixels[to_image * size]);
}

}  // namespace

Split BlankImages(const Split& like, int64_t count) {
  Split split = {.count = count, .height = like.height, .width = like.width, .channels = like.channels};
  like.has_floats() ? split.floats.resize(count * split.image_bytes())
                    : split.pixels.resize(count * split.image_bytes());
  return split;
}

absl::StatusOr<Split> ReadImage(const Split& split, int64_t image, bool unscaled) {
  if (split.source != nullptr) return unscaled ? split.source->ReadUnscaled(image) : split.source->Read(image);
  Split one = BlankImages(split, 1);
  Copy(split, image, one, 0);
  return one;
}

absl::StatusOr<Split> ReadImages(const Split& like, int64_t count, bool in_parallel,
                                 absl::FunctionRef<absl::StatusOr<Split>(int64_t)> read) {
  return FillImages(BlankImages(like, count), in_parallel, read);
}

absl::StatusOr<Split> FillImages(Split images, bool in_parallel,
                                 absl::FunctionRef<absl::StatusOr<Split>(int64_t)> read) {
  const int64_t count = images.count;
  const auto read_one = [&](int64_t index) {
    ASSIGN_OR_RETURN(const Split image, read(index));
    Copy(image, 0, images, index);
    return absl::OkStatus();
  };
  if (in_parallel) RETURN_IF_ERROR(RunInParallel(count, read_one));
  for (int64_t index = 0; index < count && !in_parallel; ++index) RETURN_IF_ERROR(read_one(index));
  return images;
}

absl::Status ForEachChunk(const Split& split, absl::FunctionRef<void(const Split&)> take, int64_t stride) {
  if (split.source == nullptr) return take(split), absl::OkStatus();
  const int64_t count = (split.count + stride - 1) / stride,
                most = std::max<int64_t>(1, (8 << 20) / split.image_bytes());
  for (int64_t first = 0; first < count; first += most) {
    ASSIGN_OR_RETURN(const Split chunk,
                     ReadImages(split, std::min(most, count - first), split.source->costly(),
                                [&](int64_t index) { return split.source->Read((first + index) * stride); }));
    take(chunk);
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data
