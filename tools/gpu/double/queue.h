#ifndef TOOLS_GPU_DOUBLE_QUEUE_H_
#define TOOLS_GPU_DOUBLE_QUEUE_H_

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

namespace lockstep::gpu_double {

// When a queue got to a place in it.
using Mark = std::shared_future<std::chrono::steady_clock::time_point>;

// A thread that runs tasks in order. It starts with the first, since LibTorch makes many streams that it never uses,
// and is never destroyed.
class Queue {
 public:
  void Push(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (!std::exchange(started_, true)) std::thread(&Queue::Serve, this).detach();
    arrival_.notify_one();
  }

  Mark PushMark() {
    auto reached = std::make_shared<std::promise<std::chrono::steady_clock::time_point>>();
    Mark mark = reached->get_future().share();
    Push([reached] { reached->set_value(std::chrono::steady_clock::now()); });
    return mark;
  }

 private:
  void Serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      arrival_.wait(lock, [this] { return !tasks_.empty(); });
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable arrival_;
  std::deque<std::function<void()>> tasks_;
  bool started_ = false;
};

}  // namespace lockstep::gpu_double

#endif  // TOOLS_GPU_DOUBLE_QUEUE_H_
