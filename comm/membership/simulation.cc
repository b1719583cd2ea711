#include "comm/membership/simulation.h"

#include <algorithm>
#include <optional>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "comm/membership/membership.h"

namespace lockstep::comm {
namespace {

constexpr Timing kTiming{3};
constexpr double kTurn = 0.25;  // Seconds.
constexpr int kTurnsWithFaults = 14;
// Each fault may cost a time-out, and none comes after the first turns.
constexpr double kLongestRun = 30;
constexpr int kSteps = 6;
constexpr int kMostRanks = 4;
constexpr char kStep[] = "step";

// A rank as its Watchdog and its training loop make it behave.
struct Process {
  enum class State { kNotStarted, kGathering, kStartingUp, kWorking, kInRound, kAwaitingRoster, kFailing, kExited };

  Hello hello;
  State state = State::kNotStarted;
  int starts_at = 0;     // A turn.
  int frozen_until = 0;  // Likewise.
  int cut_until = 0;
  double silence = 0;
  bool accepted = false;
  bool was_sent_a_roster = false;
  bool job_is_open = false;
  int steps = 0;
  // A link keeps the order of its messages, and loses none. Nothing stands for its end.
  std::vector<std::optional<Message>> to_hub;
  std::vector<Frame> from_hub;
};

class Simulation {
 public:
  Simulation(uint64_t seed, const std::function<void(Actions&)>& tamper)
      : random_(seed * 2654435761 + 1), tamper_(tamper) {
    const int founders = 1 + Below(kMostRanks);
    live_ = Below(8) > 0;
    for (int index = 0; index < founders + (live_ ? Below(3) : 0); ++index) {
      const bool joining = index >= founders;
      processes_.push_back({.hello = {.rank = joining ? 1 : index,
                                      .size = joining ? 2 : founders,
                                      .host = "h",
                                      .pid = index,
                                      .launcher_id = joining ? absl::StrCat(index) : "",
                                      .elasticity = live_ ? Elasticity::kLive : Elasticity::kNone,
                                      .joining = joining},
                            .starts_at = Below(joining ? 8 : 2)});
    }
    membership_.emplace(processes_[0].hello, kTiming);
  }

  SimulationResult Run() {
    const auto exited = [](const Process& process) { return process.state == State::kExited; };
    for (; result_.violation.empty() && !std::ranges::all_of(processes_, exited); ++turn_) {
      if (turn_ * kTurn > kLongestRun) Violate("a process waits without an end");
      if (turn_ < kTurnsWithFaults && Below(5) == 0) Disturb(processes_[Below(processes_.size())]);
      for (int exchange = 0; exchange < 2; ++exchange) {
        const int first = Below(processes_.size());
        for (size_t i = 0; i < processes_.size(); ++i) Act(processes_[(first + i) % processes_.size()], exchange == 0);
        if (membership_ && !Frozen(processes_[0])) RunHub(first);
      }
      if (!Frozen(processes_[0])) hub_time_ += kTurn;
    }
    if (was_open_ && !result_.finished && !may_fail_) Violate("an open job failed though it could have gone on");
    return result_;
  }

 private:
  using State = Process::State;

  int Below(size_t bound) { return static_cast<int>(random_() / 7 % bound); }
  bool Frozen(const Process& process) const { return turn_ < process.frozen_until; }
  bool Reachable(const Process& process) const { return turn_ >= process.cut_until; }
  bool IsLeader(const Process& process) const { return &process == processes_.data(); }
  void Violate(std::string_view rule) {
    if (result_.violation.empty()) result_.violation = absl::StrCat(rule, ", in turn ", turn_);
  }

  void Disturb(Process& process) {
    if (process.state == State::kExited) return;
    const int until = turn_ + 1 + Below(2 * kTiming.timeout / kTurn), kind = Below(16);
    const bool is_member = process.state == State::kWorking || process.state == State::kInRound;
    may_fail_ |= IsLeader(process) || !was_open_;
    if (kind < 6) {
      Exit(process);
    } else if (kind < 9) {
      process.frozen_until = until;
    } else if (kind < 12 && !IsLeader(process)) {
      process.cut_until = until;
    } else if (kind < 15 && is_member) {
      Post(process, Kind::kWithdrawal, Withdrawal{Change::Cause::kLeft, "left."}.Write());
      process.state = State::kFailing;
    } else if (is_member) {
      Post(process, Kind::kComplaint, Complaint{absl::AbortedError("it threw.")}.Write());
      process.state = State::kFailing;
      may_fail_ = true;
    }
  }

  static void Post(Process& process, Kind kind, Fields fields = {}) {
    process.to_hub.emplace_back(Message{kind, std::move(fields)});
  }

  void Exit(Process& process) {
    if (process.state != State::kNotStarted) process.to_hub.emplace_back();
    process.state = State::kExited;
    if (IsLeader(process)) membership_.reset();
  }

  void Act(Process& process, bool heartbeat_due) {
    if (process.state == State::kExited || Frozen(process) || turn_ < process.starts_at) return;
    if (process.state == State::kNotStarted) {
      Post(process, Kind::kHello);
      process.state = State::kGathering;
    }
    if (Reachable(process) && !process.from_hub.empty()) {
      process.silence = 0;
      for (const Frame& frame : process.from_hub) {
        if (process.state != State::kExited) Receive(process, Decode(frame));
      }
      process.from_hub.clear();
    }
    if (process.state == State::kExited) return;
    if (heartbeat_due) process.silence += kTurn;
    // The hub drops a rank before that rank gives up on the hub, as it has heard from it no later.
    if ((!membership_ && Reachable(process)) || process.silence > kTiming.timeout) return Exit(process);
    if (heartbeat_due && process.state != State::kGathering) Post(process, Kind::kHeartbeat);
    if (Below(4) > 0) Work(process);
  }

  void Work(Process& process) {
    if (process.state == State::kStartingUp) {
      Post(process, Kind::kReady, {""});
      process.state = State::kAwaitingRoster;
    }
    if (process.state != State::kWorking) return;
    if (IsLeader(process) && membership_->newcomers().has_admissible()) {
      Post(process, Kind::kRegroup, {"admit"});
      process.state = State::kAwaitingRoster;
      return;
    }
    Post(process, Kind::kCollect,
         live_ && !process.job_is_open ? Fields{kAllToFirst, kOpen, Pack(Fields{"", absl::StrCat(kMostRanks)})}
         : process.steps < kSteps      ? Fields{kAllToFirst, kStep, ""}
                                       : Fields{kFirstToAll, kGoodbye, "0"});
    process.state = State::kInRound;
  }

  void Receive(Process& process, const Message& message) {
    if (message.kind == Kind::kVerdict) return Exit(process);
    if (process.state == State::kFailing) return;
    if (message.kind == Kind::kRoster) {
      TakeRoster(process, Roster::Read(message.fields));
    } else if (message.kind == Kind::kInterruption) {
      if (std::exchange(process.state, State::kAwaitingRoster) != State::kAwaitingRoster) Post(process, Kind::kRegroup);
    } else if (message.kind == Kind::kCollect && process.state == State::kInRound) {
      process.state = State::kWorking;
      if (live_ && !std::exchange(process.job_is_open, true)) return;
      if (process.steps++ < kSteps) return;
      result_.finished |= IsLeader(process);
      Exit(process);
    }
  }

  void TakeRoster(Process& process, const Roster& roster) {
    if (process.hello.joining && process.state == State::kGathering) {
      process.state = State::kStartingUp;
      return;
    }
    if (std::exchange(process.hello.joining, false)) {
      ++result_.admitted_newcomers;
      process.job_is_open = true;
    }
    if ((roster.rank == 0) != IsLeader(process)) Violate("a generation has another leader");
    process.state = State::kWorking;
  }

  void RunHub(int first) {
    membership_->SetTime(hub_time_);
    for (size_t i = 0; i < processes_.size(); ++i) {
      const PeerId id = (first + i) % processes_.size();
      Process& process = processes_[id];
      if (!Reachable(process) || process.to_hub.empty()) continue;
      membership_->OnBytes(id);
      for (std::optional<Message>& message : process.to_hub) {
        if (!message) {
          membership_->OnDisconnect(id);
        } else if (message->kind == Kind::kHello) {
          process.accepted = membership_->TakesConnections() && membership_->OnHello(id, process.hello, {});
        } else if (process.accepted) {
          membership_->OnMessage(id, *std::move(message));
        }
      }
      process.to_hub.clear();
    }
    membership_->OnTick();
    was_open_ |= membership_->newcomers().open();
    CarryOut(membership_->actions());
    if (membership_->Done()) membership_.reset();
  }

  void CarryOut(Actions& actions) {
    if (tamper_) tamper_(actions);
    std::vector<std::pair<int, Process*>> generation;
    for (const Action& action : actions) {
      const auto* send = std::get_if<Send>(&action);
      if (send == nullptr) continue;
      Process& process = processes_[send->to];
      process.from_hub.push_back(send->frame);
      if (KindOf(send->frame) != Kind::kRoster) continue;
      // A newcomer's first roster only lets it start up.
      if (!std::exchange(process.was_sent_a_roster, true) && process.hello.joining) continue;
      generation.emplace_back(Roster::Read(Decode(send->frame).fields).rank, &process);
    }
    actions.clear();
    if (!generation.empty()) BeginGeneration(generation);
  }

  // Its ranks have all asked for it, so each has read all that came before.
  void BeginGeneration(std::vector<std::pair<int, Process*>>& ranks) {
    ++result_.generations;
    std::ranges::sort(ranks);
    for (int expected = 0; const auto& [rank, process] : ranks) {
      if (rank != expected++ || (rank == 0) != IsLeader(*process))
        Violate("a generation has another leader, or a rank twice");
      if (process->hello.joining) process->steps = processes_[0].steps;
      if (process->steps != processes_[0].steps) Violate("only some ranks have committed a step");
    }
  }

  std::minstd_rand random_;
  const std::function<void(Actions&)>& tamper_;
  bool live_;
  std::vector<Process> processes_;  // By PeerId.
  std::optional<Membership> membership_;
  int turn_ = 0;
  double hub_time_ = 0;
  bool was_open_ = false;
  bool may_fail_ = false;
  SimulationResult result_;
};

}  // namespace

SimulationResult Simulate(uint64_t seed, const std::function<void(Actions&)>& tamper) {
  return Simulation(seed, tamper).Run();
}

}  // namespace lockstep::comm
