#ifndef TRAINERS_SYNC_PROGRESS_THREAD_H_
#define TRAINERS_SYNC_PROGRESS_THREAD_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "absl/status/status.h"
#include "trainers/sync/collectives.h"

namespace lockstep::trainers {

// A thread that runs communication in the order it was posted. After a failure it runs no more.
class ProgressThread {
 public:
  explicit ProgressThread(Collectives& collectives) : collectives_(collectives) {}
  // With work left this fails the job, as only that ends a wait for peers.
  ~ProgressThread();

  void Post(std::function<absl::Status()> work);
  // Blocks until all work is done, and returns the first failure.
  absl::Status Drain();

 private:
  void Run();

  Collectives& collectives_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<absl::Status()>> queue_;  // The first is the one running.
  absl::Status status_;
  bool closing_ = false;
  std::thread thread_;  // Started by the first work.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_PROGRESS_THREAD_H_
