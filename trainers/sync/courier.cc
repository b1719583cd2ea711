#include "trainers/sync/courier.h"

#include "models/torch_errors.h"

namespace lockstep::trainers {

Courier::~Courier() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  const bool busy = !errands_.empty();
  lock.unlock();
  changed_.notify_all();
  if (busy) collectives_.Abort(absl::AbortedError("training stopped in the middle of a step."));
  if (thread_.joinable()) thread_.join();
}

void Courier::Post(std::function<absl::Status()> errand) {
  {
    const std::lock_guard lock(mutex_);
    errands_.push_back(std::move(errand));
    if (!thread_.joinable()) thread_ = std::thread(&Courier::Run, this);
  }
  changed_.notify_all();
}

absl::Status Courier::Drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return errands_.empty(); });
  return status_;
}

void Courier::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || !errands_.empty(); });
    if (closing_) return;
    if (status_.ok()) {
      const auto& errand = errands_.front();
      lock.unlock();
      const absl::Status status = models::CatchTorchErrors(errand);
      lock.lock();
      status_ = status;
    }
    errands_.pop_front();
    if (errands_.empty()) changed_.notify_all();
  }
}

}  // namespace lockstep::trainers
