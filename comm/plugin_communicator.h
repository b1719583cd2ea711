#ifndef COMM_PLUGIN_COMMUNICATOR_H_
#define COMM_PLUGIN_COMMUNICATOR_H_

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm/communicator.h"
#include "comm/membership/protocol.h"
#include "comm/plugin.h"

namespace lockstep::comm {

// A Communicator over a plugin's table, which keeps count of its collectives for the watchdog.
class PluginCommunicator final : public Communicator {
 public:
  // Fails the job and returns its root cause. It is called with no lock held.
  using FailJob = std::function<absl::Status(const Complaint&)>;
  // Only a communicator that is used before there is a job may go without these two.
  using GatherOnHost = std::function<absl::StatusOr<std::vector<std::string>>(std::string label, std::string value)>;
  using EndProcess = std::function<void()>;

  PluginCommunicator(Plugin plugin, int rank, int size, int cuda_device, FailJob fail_job, GatherOnHost gather = {},
                     EndProcess end_process = {});
  ~PluginCommunicator() override { Close(); }

  // Connects to the other ranks. Counts as collective #0.
  absl::Status Open(const LockstepConfig& config);
  // Waits for a running call, and frees the plugin's communicator.
  void Close();

  // For the watchdog's threads. None waits for a running call.
  Progress progress() const;
  bool in_library() const { return in_library_; }
  // Notes collectives that have finished meanwhile, and returns the error of one that has failed.
  absl::Status Poll();
  // Makes running and later calls fail. It first waits a few seconds for guaranteed collectives, or ends the process.
  void Interrupt();

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int cuda_device() const override { return cuda_device_; }
  const PluginInfo& plugin() const override { return plugin_.info(); }

  absl::Status AllReduce(Buffer buffer, ReduceOp op, const CallOptions& options) override;
  absl::Status Broadcast(Buffer buffer, int root, const CallOptions& options) override;
  absl::Status AllGather(Buffer send, Buffer receive, const CallOptions& options) override;
  absl::Status AllToAll(Buffer send, std::span<const Slice> to, Buffer receive, std::span<const Slice> from,
                        const CallOptions& options) override;
  absl::Status Barrier(const CallOptions& options) override;
  absl::StatusOr<std::vector<std::string>> AllGatherOnHost(std::string value, std::string_view label) override {
    return gather_on_host_(std::string(label), std::move(value));
  }

  absl::Status Drain() override;
  absl::Status Guarantee() override;
  void Abort(const absl::Status& why) override;

 private:
  // A collective that isn't known to have finished. It is only put into words if someone asks.
  struct Pending {
    const char* kind = "";
    uint64_t sequence = 0;
    size_t bytes = 0;
    std::array<char, 64> label{};
    LockstepWork* handle = nullptr;

    std::string Describe() const;
  };

  // Runs `body` as the one call into the plugin, and turns its error into the job's.
  template <typename Body>
  absl::Status Enter(Body body);
  template <typename Call>
  absl::Status Issue(const char* kind, size_t bytes, const CallOptions& options, Call call);
  bool AwaitGuaranteed();
  // These need call_mutex_.
  absl::Status Retire(bool wait);
  absl::Status Failure(std::string_view where, LockstepCode code);
  void Publish();

  const Plugin plugin_;
  const LockstepPlugin& table_;
  const int rank_;
  const int size_;
  const int cuda_device_;
  const bool blocks_;
  const FailJob fail_job_;
  const GatherOnHost gather_on_host_;
  const EndProcess end_process_;

  std::mutex call_mutex_;
  absl::Status broken_;
  uint64_t issued_ = 0;
  std::deque<Pending> pending_;  // The asynchronous ones, oldest first.
  std::vector<LockstepRegion> regions_;
  LockstepError error_{};

  // Keeps abort and destroy apart. Setting comm_ takes both mutexes.
  std::mutex handle_mutex_;
  LockstepComm* comm_ = nullptr;
  std::atomic<bool> interrupted_ = false;
  std::atomic<uint64_t> guaranteed_ = 0;  // The number of the last such collective.
  std::atomic<bool> in_library_ = false;

  // A copy for progress(), which can't wait for call_mutex_.
  mutable std::mutex progress_mutex_;
  uint64_t started_ = 0;
  std::optional<Pending> oldest_;
};

}  // namespace lockstep::comm

#endif  // COMM_PLUGIN_COMMUNICATOR_H_
