#include "comm/control/watchdog.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "comm/control/agent_channel.h"
#include "comm/control/awake_clock.h"
#include "comm/control/dismissal.h"
#include "comm/membership/diagnosis.h"
#include "comm/wire/network.h"
#include "comm/wire/traffic.h"

namespace lockstep::comm {
namespace {

// Seconds from the verdict to the last resort, for a rank that is stuck in a plugin.
constexpr double kStuckGrace = 2;

}  // namespace

Watchdog::Watchdog(Connection hub, std::vector<Message> unread, LaunchEnvironment environment, Roster roster,
                   double grace, std::function<void(const absl::Status&)> last_resort)
    : hub_(std::move(hub)),
      environment_(std::move(environment)),
      timing_{roster.timeout},
      grace_(grace),
      last_resort_(std::move(last_resort)),
      wake_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)),
      roster_(std::move(roster)),
      joining_(environment_.joining),
      talker_(&Watchdog::Talk, this, std::move(unread)),
      monitor_(&Watchdog::Monitor, this) {}

Watchdog::~Watchdog() {
  for (PluginCommunicator* communicator : communicators()) {
    communicator->Interrupt();
    communicator->Close();
  }
  {
    const std::lock_guard lock(mutex_);
    stop_ = true;
  }
  eventfd_write(wake_.get(), 1);
  changed_.notify_all();
  monitor_.join();
  talker_.join();
}

absl::StatusOr<Fields> Watchdog::Collect(const char* route, std::string name, std::string value) {
  std::string fields[] = {route, name, std::move(value)};
  Frame frame = Encode(Kind::kCollect, fields);
  std::unique_lock lock(mutex_);
  if (ended_) return absl::FailedPreconditionError("a job was used after this rank had left it.");
  if (Halted()) return Deliver();
  if (joining_) return PlayBack(route, name, std::move(fields[2]));
  round_ = std::move(name);
  Post(std::move(frame));
  changed_.wait(lock, [&] { return reply_ || Halted(); });
  if (!reply_) return Deliver();
  Fields values = *std::exchange(reply_, std::nullopt);
  if (route == std::string_view(kAllToAll) && values.size() == 1) return Fields(roster_.hosts.size(), values[0]);
  return values;
}

absl::StatusOr<Fields> Watchdog::PlayBack(const char* route, const std::string& name, std::string value) {
  std::string first;
  if (IsPlayedBack(name)) {
    if (played_back_ + 1 >= roster_.start_up.size() || roster_.start_up[played_back_] != name)
      return Invalid("this process does not start as rank 0 did.\nGive it the same command.");
    first = roster_.start_up[played_back_ + 1];
    played_back_ += 2;
  }
  if (route == std::string_view(kAllToAll)) return Fields{std::move(first), std::move(value)};
  return route == std::string_view(kFirstToAll) ? Fields{std::move(first)} : Fields();
}

void Watchdog::Set(std::string key, std::string value) {
  const std::string fields[] = {std::move(key), std::move(value)};
  const std::lock_guard lock(mutex_);
  if (joining_) store_[fields[0]] = fields[1];
  Post(Encode(Kind::kSet, fields));
}

absl::StatusOr<std::string> Watchdog::Get(const std::string& key, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout.count() < 0 ? std::chrono::years(1) : timeout,
                    [&] { return store_.contains(key) || Halted(); });
  RETURN_IF_ERROR(verdict_);
  RETURN_IF_ERROR(interruption_);
  if (!store_.contains(key)) return absl::DeadlineExceededError(absl::StrCat("no rank has set '", key, "' in time."));
  return store_[key];
}

absl::Status Watchdog::Fail(const Complaint& complaint) {
  std::unique_lock lock(mutex_);
  if (ended_) return complaint.error;
  Post(Encode(Kind::kComplaint, complaint.Write()));
  changed_.wait(lock, [&] { return ended_ || !verdict_.ok(); });
  return ended_ ? complaint.error : Deliver();
}

absl::Status Watchdog::FailOrInterrupt(const Complaint& complaint) {
  std::unique_lock lock(mutex_);
  if (!ended_ && !Halted()) Post(Encode(Kind::kComplaint, complaint.Write()));
  changed_.wait(lock, [&] { return ended_ || Halted(); });
  return ended_ ? complaint.error : Deliver();
}

absl::Status Watchdog::interruption() {
  const std::lock_guard lock(mutex_);
  return interruption_;
}

void Watchdog::AskForRoster(Frame request) {
  const std::lock_guard lock(mutex_);
  std::ranges::move(std::exchange(communicators_, {}), std::back_inserter(retired_));
  Post(std::move(request));
}

absl::StatusOr<std::optional<Roster>> Watchdog::AwaitRoster(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return roster_is_new_ || !verdict_.ok(); });
  if (!verdict_.ok()) return Deliver();
  return std::exchange(roster_is_new_, false) ? std::optional(roster_) : std::nullopt;
}

void Watchdog::TakeRoster(Roster roster) {
  if (roster.address.empty()) roster.address = OwnAddress(hub_.socket());
  roster_ = std::move(roster);
  roster_is_new_ = true;
  joining_ = false;
  interruption_ = absl::OkStatus();
  round_.clear();
  store_.clear();
}

void Watchdog::Withdraw(const Withdrawal& withdrawal) {
  std::unique_lock lock(mutex_);
  withdrawn_ = true;
  TellAgent(environment_, {Report::Event::kWithdrew});
  Post(Encode(Kind::kWithdrawal, withdrawal.Write()));
  changed_.wait(lock, [&] { return ended_ || !verdict_.ok(); });
  delivered_ = true;
}

void Watchdog::EndProcess() {
  std::unique_lock lock(mutex_);
  const absl::Status cause = verdict_.ok() ? interruption_ : verdict_;
  lock.unlock();
  const std::string message =
      absl::StrCat(cause.message(),
                   "\nThe GPU had already been given work on data that never came, so this process ends before the "
                   "program can save the result. Go on from the last checkpoint.");
  std::call_once(ending_, last_resort_, Muted({absl::StatusCode::kUnavailable, message}, IsMuted(cause)));
}

absl::Status Watchdog::verdict() {
  const std::lock_guard lock(mutex_);
  return verdict_;
}

bool Watchdog::delivered() {
  const std::lock_guard lock(mutex_);
  return delivered_;
}

PluginCommunicator& Watchdog::Adopt(std::unique_ptr<PluginCommunicator> communicator) {
  const std::lock_guard lock(mutex_);
  if (Halted()) communicator->Interrupt();
  return *communicators_.emplace_back(std::move(communicator));
}

std::vector<PluginCommunicator*> Watchdog::communicators() {
  const std::lock_guard lock(mutex_);
  std::vector<PluginCommunicator*> all;
  for (const auto& communicator : communicators_) all.push_back(communicator.get());
  return all;
}

void Watchdog::Post(Frame frame) {
  if (!verdict_.ok()) return;
  // The hub judges a message by where its sender stands.
  outbox_.push_back(Encode(Kind::kHeartbeat, Progress::Write(Snapshot())));
  outbox_.push_back(std::move(frame));
  eventfd_write(wake_.get(), 1);
}

std::vector<Progress> Watchdog::Snapshot() const {
  std::vector<Progress> progress;
  for (const auto& communicator : communicators_) progress.push_back(communicator->progress());
  return progress;
}

void Watchdog::Decide(const absl::Status& verdict) {
  if (verdict_.ok() && !withdrawn_) TellAgent(environment_, {.event = Report::Event::kFailed, .code = verdict.code()});
  verdict_.Update(verdict);
  changed_.notify_all();
}

void Watchdog::LoseHub(const absl::Status& why) {
  // The lowest rank of the node speaks, leaving out rank 0 where others are left to.
  const auto& nodes = roster_.nodes;
  const int rank = roster_.rank;
  Decide(Muted(why, rank > 0 && std::find(nodes.begin() + 1, nodes.end(), nodes[rank]) != nodes.begin() + rank));
}

absl::Status Watchdog::Deliver() {
  delivered_ = !verdict_.ok();
  return delivered_ ? verdict_ : interruption_;
}

bool Watchdog::InLibrary() const { return std::ranges::any_of(communicators_, &PluginCommunicator::in_library); }

// A library on the host may never return. One on a GPU does, but its abort can take many seconds.
bool Watchdog::IsStuck(double seconds_since_verdict) const {
  return std::ranges::any_of(communicators_, [&](const auto& communicator) {
    return communicator->in_library() &&
           seconds_since_verdict > (communicator->cuda_device() < 0 ? kStuckGrace : std::max(kStuckGrace, grace_));
  });
}

void Watchdog::Handle(Message& message) {
  if (message.kind == Kind::kVerdict) {
    const Verdict verdict = Verdict::Read(message.fields);
    ExitIfDismissed(verdict);
    Decide(Muted(verdict.error, !verdict.speaker));
  } else if (message.kind == Kind::kInterruption && message.fields.size() == 1) {
    interruption_ = ReadStatus(message.fields[0]);
  } else if (message.kind == Kind::kRoster) {
    TakeRoster(Roster::Read(message.fields));
  } else if (message.kind == Kind::kSet) {
    for (size_t i = 0; i + 1 < message.fields.size(); i += 2)
      store_[message.fields[i]] = std::move(message.fields[i + 1]);
  } else if (message.kind == Kind::kCollect) {
    ended_ = std::exchange(round_, "") == kGoodbye;
    reply_ = std::move(message.fields);
  }
  if (message.kind != Kind::kHeartbeat) changed_.notify_all();
}

void Watchdog::Talk(std::vector<Message> inbox) {
  AwakeClock clock(timing_);
  for (double last_heard = 0, next_beat = 0, last_unstuck = 0;; inbox.clear()) {
    const bool heard = hub_.Pump(inbox);
    const double now = clock.Now();
    if (heard) last_heard = now;
    std::vector<Frame> outgoing;
    std::optional<std::vector<Progress>> beat;
    {
      const std::lock_guard lock(mutex_);
      for (Message& message : inbox) Handle(message);
      if (stop_ || ended_) break;
      if (hub_.closed()) LoseHub(DiedError({0}, roster_.hosts));
      if (now - last_heard > timing_.patience()) {
        const std::string here = Activity{Snapshot(), round_}.Describe();
        LoseHub(SilentError({0}, roster_.hosts, now - last_heard,
                            absl::StrCat("\n  ", NameRanks({roster_.rank}, roster_.hosts), ": ", here)));
      }
      // The others wait for this rank. A plugin's set-up may go on until its own limit, which is the time-out.
      if (interruption_.ok() || !InLibrary()) last_unstuck = now;
      if (now - last_unstuck > timing_.timeout + kStuckGrace) Decide(interruption_);
      if (!verdict_.ok()) break;
      outgoing.swap(outbox_);
      if (now >= next_beat) {
        next_beat = now + timing_.tick();
        beat = Snapshot();
        outgoing.push_back(Encode(Kind::kHeartbeat, Progress::Write(*beat)));
      }
    }
    for (Frame& frame : outgoing) hub_.Send(std::move(frame));
    if (beat) ReportTraffic(now, *beat);
    pollfd interests[] = {hub_.Interest(), {.fd = wake_.get(), .events = POLLIN}};
    poll(interests, 2, timing_.tick_ms());
    eventfd_t ignored = 0;
    eventfd_read(wake_.get(), &ignored);
  }
  hub_.Close();
  AwaitReaction();
}

void Watchdog::ReportTraffic(double now, const std::vector<Progress>& progress) {
  const bool stalled = std::exchange(last_progress_, progress) == progress && Activity{progress}.InCollective();
  if (stalled && now < next_traffic_report_) return;
  next_traffic_report_ = now + timing_.patience() / 8;
  const std::optional<uint64_t> before = std::exchange(bytes_received_, std::nullopt);
  if (!stalled) return;
  const uint64_t bytes = bytes_received_.emplace(TcpBytesReceived(PeerPort(hub_.socket().get())));
  if (before && bytes > *before) hub_.Send(Encode(Kind::kTraffic, Fields{absl::StrCat(bytes - *before)}));
}

void Watchdog::AwaitReaction() {
  std::unique_lock lock(mutex_);
  if (verdict_.ok()) return;
  AwakeClock clock(timing_);
  while (!changed_.wait_for(lock, std::chrono::milliseconds(timing_.tick_ms()), [&] { return stop_; })) {
    if (const double waited = clock.Now(); IsStuck(waited) || (!delivered_ && waited > grace_)) {
      const absl::Status verdict = verdict_;
      lock.unlock();
      return std::call_once(ending_, last_resort_, verdict);
    }
  }
}

void Watchdog::Monitor() {
  for (bool failed = false, halted = false; !failed;) {
    std::vector<PluginCommunicator*> watched;
    {
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, std::chrono::milliseconds(timing_.tick_ms()),
                        [&] { return stop_ || !verdict_.ok() || Halted() != halted; });
      if (stop_) return;
      failed = !verdict_.ok();
      halted = Halted();
      for (const auto& communicator : communicators_) watched.push_back(communicator.get());
    }
    for (PluginCommunicator* communicator : watched) {
      if (halted) {
        communicator->Interrupt();
      } else if (const absl::Status error = communicator->Poll(); !error.ok()) {
        const std::lock_guard lock(mutex_);
        const bool current =
            std::ranges::count(communicators_, communicator, &std::unique_ptr<PluginCommunicator>::get) > 0;
        if (current) Post(Encode(Kind::kComplaint, Complaint{.error = error, .from_library = true}.Write()));
      }
    }
  }
}

}  // namespace lockstep::comm
