#ifndef TRAINERS_RECORD_TENSORBOARD_EVENT_WRITER_H_
#define TRAINERS_RECORD_TENSORBOARD_EVENT_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace lockstep::trainers {

// Writes scalars as a TensorBoard event file. For one thread at a time. What was not flushed is lost.
class EventWriter {
 public:
  // Starts a new file in `folder`, which is made if need be. TensorBoard drops the points at `first_step` and later
  // that earlier files hold, whatever their tag: a resumed run passes the first step that it runs again, and all
  // tags must count steps alike.
  static absl::StatusOr<EventWriter> Open(const std::filesystem::path& folder, int64_t first_step = 0);

  // Only appends to a buffer. TensorBoard keeps `value` as a float.
  void AddScalar(std::string_view tag, int64_t step, double value);

  absl::Status Flush();

 private:
  explicit EventWriter(std::filesystem::path file) : file_(std::move(file)) {}

  // `payload` is the Event message's field number `field`.
  void AddEvent(int64_t step, int field, std::string_view payload);

  std::filesystem::path file_;
  std::string pending_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_RECORD_TENSORBOARD_EVENT_WRITER_H_
