#include "trainers/sync/progress_thread.h"

#include "models/torch_errors.h"

namespace lockstep::trainers {

ProgressThread::~ProgressThread() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  const bool busy = !queue_.empty();
  lock.unlock();
  changed_.notify_all();
  if (busy) collectives_.Abort(absl::AbortedError("training stopped in the middle of a step."));
  if (thread_.joinable()) thread_.join();
}

void ProgressThread::Post(std::function<absl::Status()> work) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    if (!thread_.joinable()) thread_ = std::thread(&ProgressThread::Run, this);
  }
  changed_.notify_all();
}

absl::Status ProgressThread::Drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return queue_.empty(); });
  return status_;
}

void ProgressThread::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || !queue_.empty(); });
    if (closing_) return;
    if (status_.ok()) {
      const auto& work = queue_.front();
      lock.unlock();
      const absl::Status status = models::CatchTorchErrors(work);
      lock.lock();
      status_ = status;
    }
    queue_.pop_front();
    if (queue_.empty()) changed_.notify_all();
  }
}

}  // namespace lockstep::trainers
