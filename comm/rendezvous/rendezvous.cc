#include "comm/rendezvous/rendezvous.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/version.h"
#include "comm/control/agent_channel.h"
#include "comm/control/awake_clock.h"
#include "comm/control/dismissal.h"
#include "comm/wire/forks.h"
#include "comm/wire/network.h"
#include "comm/wire/secret.h"

namespace lockstep::comm {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kWaitingNoteAfter = 10;

// Asks the hub to be admitted, again and again while it isn't there yet.
class Applicant {
 public:
  Applicant(const LaunchEnvironment& environment, const MeetingPoint& point, Timing timing, const Hello& hello,
            const std::string& secret)
      : environment_(environment), point_(point), timing_(timing), hello_(hello), secret_(secret) {}

  absl::StatusOr<Admission> Apply(const std::function<void(const std::string&)>& warn) {
    bool noted = environment_.local_rank.value_or(0) > 0;
    for (double pause = 0.002;; pause = std::min(pause * 1.3, 0.5)) {
      absl::StatusOr<Descriptor> socket = point_.dial();
      absl::StatusOr<Admission> admission = socket.ok() ? Await(Connection(*std::move(socket))) : socket.status();
      if (admission.ok() || answered_) return admission;
      if (Elapsed() > timing_.timeout) return Unreachable(admission.status());
      if (Elapsed() > kWaitingNoteAfter && !std::exchange(noted, true)) {
        warn(absl::StrCat("waiting up to ", timing_.timeout, " s for rank 0 at ", point_.where, "."));
      }
      std::this_thread::sleep_for(Seconds(pause));
    }
  }

 private:
  double Elapsed() const { return Seconds(std::chrono::steady_clock::now() - start_).count(); }

  // An error that all ranks of a node run into by themselves. Only our own launcher is sure to start the first.
  absl::Status OnceANode(absl::Status error) const {
    return Muted(std::move(error), environment_.launcher == Launcher::kLockstep && environment_.local_rank > 0);
  }

  // Rank 0 may be in no state to speak for its node.
  absl::Status AboutRankZero(const std::string& message) const {
    const absl::Status error = absl::UnavailableError(message);
    return environment_.rank == 1 && !environment_.joining ? error : OnceANode(error);
  }

  absl::Status Unreachable(const absl::Status& cause) const {
    const char* way_out = environment_.one_host ? "It is frozen or slow to start: look at it, or raise --timeout."
                          : hello_.rank == 0
                              ? "--master-addr must be an address of the node whose --node-rank is 0."
                              : "Start the first node, check --master-addr and --master-port, or raise --timeout.";
    const std::string who = hello_.joining ? "a newcomer" : absl::StrCat("rank ", hello_.rank);
    return AboutRankZero(absl::StrCat(who, " on ", hello_.host, " found no rank 0 at ", point_.where, " in ",
                                      timing_.timeout, " s: ", cause.message(), ".\n", way_out));
  }

  absl::Status Impostor(std::string_view fault, std::string_view way_out) {
    answered_ = true;
    return OnceANode(Invalid("what listens at ", point_.where, " ", fault, ".\n", way_out,
                             "\nIf it is another job, give each its own --master-port."));
  }

  absl::StatusOr<Admission> Await(Connection connection) {
    const std::string challenge = secret_.empty() ? "" : NewChallenge();
    const Frame hello = Encode(Kind::kHello, hello_.Write());
    connection.Send(secret_.empty() ? hello : Encode(Kind::kChallenge, Fields{challenge}));
    AwakeClock clock(timing_);
    for (double last_heard = 0; !connection.closed();) {
      if (answered_ ? clock.Now() - last_heard > timing_.timeout : Elapsed() > timing_.timeout + 1) break;
      pollfd interest = connection.Interest();
      poll(&interest, 1, timing_.tick_ms());
      std::vector<Message> inbox;
      if (connection.Pump(inbox)) last_heard = clock.Now();
      for (auto message = inbox.begin(); message != inbox.end(); ++message) {
        if (!secret_.empty() && !message->verified) {
          if (message->kind != Kind::kChallenge || message->fields.size() != 1 || connection.authenticating()) {
            return Impostor("has no secret, and this process has one",
                            "Set LOCKSTEP_TRUST_NETWORK=1 on all nodes or on none.");
          }
          connection.Authenticate(secret_, challenge, message->fields[0], /*as_hub=*/false);
          connection.Send(hello);
          continue;
        }
        if (message->kind == Kind::kRoster) {
          return Take(std::move(connection), Roster::Read(message->fields), {message + 1, inbox.end()});
        }
        const bool admitted = std::exchange(answered_, true);
        if (message->kind == Kind::kAccepted) connection.Trust();
        if (message->kind != Kind::kVerdict) continue;
        const Verdict verdict = Verdict::Read(message->fields);
        ExitIfDismissed(verdict);
        return admitted ? Muted(verdict.error, !verdict.speaker) : OnceANode(verdict.error);
      }
    }
    if (connection.forged())
      return Impostor("has another secret than this process", HowToShareSecret(environment_.master_addr));
    if (connection.garbled()) {
      answered_ = true;
      return OnceANode(Invalid("what listens at ", point_.where, " is not Lockstep.\nChoose another --master-port."));
    }
    if (!answered_) return absl::UnavailableError("what listens there doesn't answer");
    return AboutRankZero(absl::StrCat("rank 0 at ", point_.where, connection.closed() ? " died" : " fell silent",
                                      " before all ranks had come."));
  }

  absl::StatusOr<Admission> Take(Connection connection, Roster roster, std::vector<Message> unread) const {
    if (std::ssize(roster.hosts) != hello_.size) return absl::UnavailableError("rank 0 sent a broken list of ranks.");
    if (roster.address.empty()) roster.address = OwnAddress(connection.socket());
    KeepFromForks(connection.socket());
    return Admission{.connection = std::move(connection), .roster = std::move(roster), .unread = std::move(unread)};
  }

  const LaunchEnvironment& environment_;
  const MeetingPoint& point_;
  const Timing timing_;
  const Hello& hello_;
  const std::string& secret_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool answered_ = false;  // From then on, an error is final.
};

}  // namespace

Hello HelloOf(const LaunchEnvironment& environment) {
  return {.version = BuildVersion(),
          .job_id = environment.job_id,
          .rank = environment.rank,
          .size = environment.size,
          .host = HostName(),
          .node_rank = absl::StrCat(environment.node_rank.value_or(0)),
          .pid = getpid(),
          .restarts = environment.restarts,
          .launcher_id = environment.launcher_id,
          .local_rank = environment.local_rank.value_or(-1),
          .elasticity = environment.elasticity,
          .max_nodes = environment.max_nodes,
          .joining = environment.joining};
}

absl::StatusOr<Admission> Rendezvous(const LaunchEnvironment& environment, const Hello& hello,
                                     const std::string& secret, MeetingPoint& point, Timing timing,
                                     const std::function<void(const std::string&)>& warn) {
  std::unique_ptr<Hub> hub;
  if (point.listener.valid()) hub = std::make_unique<Hub>(std::move(point.listener), hello, secret, timing, warn);
  absl::StatusOr<Admission> admission = Applicant(environment, point, timing, hello, secret).Apply(warn);
  // The launcher then knows that it need not call ReportDeath.
  if (!hello.dead) TellAgent(environment, {Report::Event::kMet, admission.ok() ? admission->roster.address : ""});
  if (admission.ok()) admission->hub = std::move(hub);
  return admission;
}

void ReportDeath(const LaunchEnvironment& worker, const std::string& secret) {
  absl::StatusOr<MeetingPoint> point = FindMeetingPoint(worker, "", kLatecomerSeconds);
  if (!point.ok()) return;
  Hello hello = HelloOf(worker);
  hello.dead = true;
  Rendezvous(worker, hello, secret, *point, {kLatecomerSeconds}, [](const std::string&) {}).IgnoreError();
}

}  // namespace lockstep::comm
