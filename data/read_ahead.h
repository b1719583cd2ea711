#ifndef DATA_READ_AHEAD_H_
#define DATA_READ_AHEAD_H_

#include <cstdint>
#include <future>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "data/dataset.h"
#include "data/transform.h"

namespace lockstep::data {

// The images that `draws` name, in their order and in memory, with their labels. With `least_area` they are cropped as
// by RandomResizedCrop.
absl::StatusOr<Split> ReadDrawn(const Split& split, std::span<const Draw> draws, double least_area = 0);

// Does that for an epoch's batches. Whenever a replica takes one, threads start on its next two. For one thread.
class ReadAhead {
 public:
  // `split` outlives it.
  ReadAhead(const Split& split, double least_area) : split_(split), least_area_(least_area) {}

  // `draws` last until the next call.
  void BeginEpoch(std::span<const Draw> draws, int64_t per_replica);
  absl::StatusOr<Split> Take(int64_t first_draw, int64_t count);

 private:
  const Split& split_;
  const double least_area_;
  std::span<const Draw> draws_;
  int64_t per_replica_ = 0;
  std::map<std::pair<int64_t, int64_t>, std::future<absl::StatusOr<Split>>> coming_;  // By first draw and count.
};

}  // namespace lockstep::data

#endif  // DATA_READ_AHEAD_H_
