#ifndef TRAINERS_RECORD_TENSORBOARD_EVENT_READER_H_
#define TRAINERS_RECORD_TENSORBOARD_EVENT_READER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lockstep::trainers {

struct Scalar {
  std::string tag;
  int64_t step = 0;
  double value = 0;

  bool operator==(const Scalar&) const = default;
};

bool IsEventFile(std::string_view bytes);

// Appends a file's scalars to those of the run's earlier files. As in TensorBoard, a restart drops what they hold from
// its step on. Returns false if the last event is cut short. An error reads on from the file's name.
absl::StatusOr<bool> ReadScalars(std::string_view bytes, std::vector<Scalar>& scalars);

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_TENSORBOARD_EVENT_READER_H_
