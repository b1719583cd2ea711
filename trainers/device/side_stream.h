#ifndef TRAINERS_DEVICE_SIDE_STREAM_H_
#define TRAINERS_DEVICE_SIDE_STREAM_H_

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace lockstep::trainers {

// The GPU stream that gradients travel on while backward goes on. No call blocks the host, and on the CPU there is
// nothing to order. Any thread may call, but never two at once.
class SideStream {
 public:
  explicit SideStream(c10::Device device);

  // Takes the calling thread's current stream as the compute stream.
  void BeginStep();
  // All that the compute stream has been given so far. This one may be called while another thread is in Run.
  using Mark = std::shared_ptr<c10::Event>;
  Mark MarkCompute() const;
  // All that this stream has been given so far.
  Mark MarkSide() const;
  // Keeps the tensor's memory, once it is freed, from being reused before this stream has done all it was given.
  void Uses(const at::Tensor& tensor) const;
  // Runs `enqueue` on this stream, after `ready`.
  absl::Status Run(const Mark& ready, absl::FunctionRef<absl::Status()> enqueue);
  // The calling thread's current stream waits for `mark`, unless that is null.
  void Await(const Mark& mark) const;
  // The compute stream waits for all that this stream has been given.
  void Join();

 private:
  c10::Device device_;
  std::optional<c10::Stream> compute_, side_;
};

// Adds up intervals as the device lives them, which on a GPU is later than the host does.
class DeviceStopwatch {
 public:
  explicit DeviceStopwatch(c10::Device device) : device_(device) {}

  void Start();
  void Stop();
  // The total since the last call. Blocks until the last interval has ended.
  double TakeSeconds();

 private:
  void Mark(double sign);

  c10::Device device_;
  double seconds_ = 0;
  std::vector<c10::Event> marks_;  // Starts and stops in turn.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_DEVICE_SIDE_STREAM_H_
