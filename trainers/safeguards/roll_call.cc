#include "trainers/safeguards/roll_call.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>

#include "base/status.h"
#include "base/stop_signals.h"
#include "base/text.h"

namespace lockstep::trainers {
namespace {

using Clock = std::chrono::steady_clock;

enum class Order : char { kGoOn, kAdmit, kCheckpoint, kWait, kGiveUp };

bool LacksNodes(const comm::Job& job) { return job.available_nodes() < job.environment().min_nodes; }

// Rank 0 decides for all whether the run has enough nodes to go on.
class QuorumCheck {
 public:
  QuorumCheck(const comm::Job& job, double timeout) : job_(job), timeout_(timeout) {}

  Order Decide() const {
    if (job_.has_newcomers()) return Order::kAdmit;
    if (!LacksNodes(job_)) return Order::kGoOn;
    if (!waiting_since_) return Order::kCheckpoint;
    return Clock::now() - *waiting_since_ < timeout_ ? Order::kWait : Order::kGiveUp;
  }

  void BeginToWait() {
    PrintNote(absl::StrCat(Shortfall(), ", so it waits up to ", timeout_.count(), " s for more."));
    waiting_since_ = Clock::now();
  }

  absl::Status GiveUp() const {
    return absl::DeadlineExceededError(absl::StrCat(Shortfall(), ", and has waited ", timeout_.count(),
                                                    " s for more. Its steps so far are in a checkpoint.\n",
                                                    "Start more nodes, lower MIN in --nnodes, or raise --timeout."));
  }

 private:
  std::string Shortfall() const {
    return absl::StrCat("the run has ", job_.available_nodes(), " of the ", job_.environment().min_nodes,
                        " nodes that it needs");
  }

  const comm::Job& job_;
  const std::chrono::duration<double> timeout_;
  std::optional<Clock::time_point> waiting_since_;
};

}  // namespace

bool WantsRollCall(const comm::Job& job) {
  return job.rank() == 0 ? job.has_newcomers() || LacksNodes(job) : StopSignals::Received() != 0;
}

int LeaveOnSignal(comm::Job& job) {
  const int signal = StopSignals::Received();
  job.Withdraw(comm::Change::Cause::kLeft, absl::StrCat("left on signal ", signal, " (", strsignal(signal), ")."));
  return signal;
}

absl::StatusOr<int> CallRoll(comm::Job& job, Recovery& recovery, double timeout,
                             absl::FunctionRef<absl::Status()> checkpoint) {
  const bool first = job.rank() == 0;
  QuorumCheck quorum(job, timeout);
  while (true) {
    std::vector<std::string> answers;  // A signal and an order each.
    RETURN_IF_ERROR(recovery.Persist([&] {
      ASSIGN_OR_RETURN(answers, job.AllGather({static_cast<char>(StopSignals::Received()),
                                               static_cast<char>(first ? quorum.Decide() : Order::kGoOn)}));
      return absl::OkStatus();
    }));
    const auto signal_of = [](const std::string& answer) -> int { return static_cast<unsigned char>(answer[0]); };
    if (signal_of(answers[0]) != 0) {
      RETURN_IF_ERROR(checkpoint());
      return signal_of(answers[0]);
    }
    if (signal_of(answers[job.rank()]) != 0) return LeaveOnSignal(job);
    const auto order = static_cast<Order>(answers[0][1]);
    if (order == Order::kAdmit || std::ranges::any_of(answers, signal_of)) {
      RETURN_IF_ERROR(recovery.Regroup(/*admit=*/true));
    } else if (order == Order::kCheckpoint) {
      RETURN_IF_ERROR(checkpoint());
      if (first) quorum.BeginToWait();
    } else if (order == Order::kWait) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    } else if (order == Order::kGiveUp) {
      return recovery.Persist([&] {
        ASSIGN_OR_RETURN(const std::string why, job.Broadcast(first ? std::string(quorum.GiveUp().message()) : ""));
        return job.Agree(absl::DeadlineExceededError(why));
      });
    } else {
      return 0;
    }
  }
}

}  // namespace lockstep::trainers
