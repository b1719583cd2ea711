#include "trainers/device/side_stream.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>

#include "trainers/device/cuda_calls.h"

namespace lockstep::trainers {
namespace {

c10::Stream Current(c10::Device device) { return c10::impl::VirtualGuardImpl(device.type()).getStream(device); }

// Its name depends on LibTorch's version.
template <typename Flag>
Flag TimingFlag() {
  if constexpr (requires { Flag::TIMING; }) {
    return Flag::TIMING;
  } else {
    return Flag::BACKEND_DEFAULT;
  }
}

SideStream::Mark EndOf(const c10::Stream& stream) {
  auto event = std::make_shared<c10::Event>(stream.device_type());
  event->record(stream);
  return event;
}

}  // namespace

SideStream::SideStream(c10::Device device) : device_(device) {
  if (device.is_cpu()) return;
  side_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, /*isHighPriority=*/true);
}

void SideStream::BeginStep() {
  if (side_) compute_ = Current(device_);
}

SideStream::Mark SideStream::MarkCompute() const { return side_ ? EndOf(*compute_) : nullptr; }

SideStream::Mark SideStream::MarkSide() const { return side_ ? EndOf(*side_) : nullptr; }

void SideStream::Uses(const at::Tensor& tensor) const {
  if (side_) tensor.record_stream(*side_);
}

absl::Status SideStream::Run(const Mark& ready, absl::FunctionRef<absl::Status()> enqueue) {
  if (!side_) return enqueue();
  const c10::StreamGuard on_side(*side_);
  ready->block(*side_);
  return enqueue();
}

void SideStream::Await(const Mark& mark) const {
  if (mark) mark->block(Current(device_));
}

void SideStream::Join() {
  if (side_) EndOf(*side_)->block(*compute_);
}

void DeviceStopwatch::Start() { Mark(-1); }
void DeviceStopwatch::Stop() { Mark(+1); }

void DeviceStopwatch::Mark(double sign) {
  if (device_.is_cpu()) {
    seconds_ += sign * std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  } else if (!CurrentStream(device_).capturing) {
    marks_.emplace_back(device_.type(), TimingFlag<c10::EventFlag>()).record(Current(device_));
  }
}

double DeviceStopwatch::TakeSeconds() {
  if (!marks_.empty()) marks_.back().synchronize();
  for (size_t i = 0; i + 1 < marks_.size(); i += 2) seconds_ += marks_[i].elapsedTime(marks_[i + 1]) / 1000;
  marks_.clear();
  return std::exchange(seconds_, 0);
}

}  // namespace lockstep::trainers
