#include "data/read_ahead.h"

#include <algorithm>

#include "base/status.h"
#include "data/formats/resize.h"
#include "data/image_source.h"

namespace lockstep::data {
namespace {

absl::StatusOr<Split> FillDrawn(Split blank, const Split& split, std::span<const Draw> draws, double least_area) {
  const bool crops = least_area > 0;
  const auto read = [&](int64_t index) -> absl::StatusOr<Split> {
    ASSIGN_OR_RETURN(Split image, ReadImage(split, draws[index].image, /*unscaled=*/crops));
    if (!crops) return image;
    return ResizedCrop(image, DrawResizedCrop(draws[index], image.height, image.width, least_area), split.height,
                       split.width);
  };
  const bool costly = crops || (split.source != nullptr && split.source->costly());
  ASSIGN_OR_RETURN(Split images, FillImages(std::move(blank), costly, read));
  for (const Draw& draw : draws) images.labels.push_back(split.labels[draw.image]);
  return images;
}

}  // namespace

absl::StatusOr<Split> ReadDrawn(const Split& split, std::span<const Draw> draws, double least_area) {
  return FillDrawn(BlankImages(split, std::ssize(draws)), split, draws, least_area);
}

void ReadAhead::BeginEpoch(std::span<const Draw> draws, int64_t per_replica) {
  coming_.clear();
  draws_ = draws;
  per_replica_ = per_replica;
}

absl::StatusOr<Split> ReadAhead::Take(int64_t first_draw, int64_t count) {
  constexpr int kBatchesAhead = 2;
  if (count == 0) return ReadDrawn(split_, {});
  const int64_t begin = first_draw / per_replica_ * per_replica_, end = begin + per_replica_;
  // What was read for this replica while another process had it.
  coming_.erase(coming_.lower_bound({begin, 0}), coming_.lower_bound({first_draw, 0}));
  for (int64_t first = first_draw; first < end && first <= first_draw + kBatchesAhead * count; first += count) {
    const std::span<const Draw> draws = draws_.subspan(first, std::min(count, end - first));
    std::future<absl::StatusOr<Split>>& batch = coming_[{first, std::ssize(draws)}];
    if (batch.valid()) continue;
    // Allocated on this thread: malloc has arenas for other threads, and each would come to keep several batches.
    Split blank = BlankImages(split_, std::ssize(draws));
    // `deferred` is for when no more threads may be started.
    batch = std::async(std::launch::async | std::launch::deferred,
                       [this, blank = std::move(blank), own = std::vector(draws.begin(), draws.end())]() mutable {
                         return FillDrawn(std::move(blank), split_, own, least_area_);
                       });
  }
  return coming_.extract({first_draw, count}).mapped().get();
}

}  // namespace lockstep::data
