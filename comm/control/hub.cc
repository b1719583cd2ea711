#include "comm/control/hub.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "comm/control/admission.h"
#include "comm/control/forks.h"
#include "comm/control/network.h"

namespace lockstep::comm {
namespace {

using Standing = Peer::Standing;

// How long a first sign of trouble waits for others, in seconds: ranks often fail together, and for one reason.
constexpr double kHoldDeath = 0.05;
constexpr double kHoldComplaint = 0.25;
constexpr double kHoldLibraryError = 1;

// Where each rank sets a key of the store, all are passed on in one message. This is how long one waits for the others.
constexpr double kHoldEntriesARank = 0.002;

constexpr double kLinger = 2;
constexpr double kTimeoutsToThaw = 10;
constexpr double kFirstArrivalWarning = 10;
// A collective that moves fewer bytes a second than this is stuck.
constexpr double kLeastTraffic = 1000;

}  // namespace

Hub::Hub(Descriptor listener, Hello own, std::string secret, Timing timing,
         std::function<void(const std::string&)> warn)
    : listener_(std::move(listener)),
      own_(std::move(own)),
      secret_(std::move(secret)),
      timing_(timing),
      warn_(std::move(warn)),
      clock_(timing),
      lobby_(peers_, own_, timing),
      members_(own_.size),
      hosts_(own_.size),
      activities_(own_.size),
      next_warning_(kFirstArrivalWarning),
      thread_([this] {
        KeepFromForks(listener_);
        Run();
      }) {}

Hub::~Hub() {
  stop_ = true;
  thread_.join();
}

void Hub::Run() {
  for (double next_beat = 0; !Closed();) {
    Exchange();
    if (stop_) BeginToClose();
    if (closing_since_) continue;
    RelayEntries();
    if (lobby_.open()) DropLostRanks();
    if (regrouping_) FinishRegrouping();
    absl::Status failure = CheckCasualties();
    if (failure.ok() && !verdict_due_ && !regrouping_ && now_ >= next_beat) {
      failure = complete_ ? CheckProgress() : CheckArrivals();
    }
    if (!failure.ok()) {
      Pronounce(failure);
    } else if (now_ >= next_beat) {
      next_beat = now_ + timing_.tick();
      lobby_.Tend(now_);
      const Frame heartbeat = Encode(Kind::kHeartbeat);
      for (Peer& peer : peers_) {
        if (peer.member() || peer.newcomer()) peer.connection.Send(heartbeat);
      }
    }
  }
  peers_.clear();
}

void Hub::Exchange() {
  std::vector<pollfd> interests = {{.fd = listener_.get(), .events = POLLIN}};
  for (const Peer& peer : peers_) interests.push_back(peer.connection.Interest());
  poll(interests.data(), interests.size(), verdict_due_ || !unsent_entries_.empty() ? 10 : timing_.tick_ms());
  now_ = clock_.Now();

  auto interest = interests.begin();
  for (Peer& peer : peers_) {
    if ((++interest)->revents == 0) continue;
    std::vector<Message> inbox;
    if (peer.connection.Pump(inbox)) peer.last_heard = now_;
    for (Message& message : inbox) {
      if (peer.standing == Standing::kStranger) {
        HandleStranger(peer, message);
      } else if (peer.newcomer() && message.kind != Kind::kHeartbeat) {
        if (const absl::Status objection = lobby_.Handle(peer, message); !objection.ok())
          NoteObjection(objection.message());
        lobby_.Tend(now_);
      } else if (peer.member() && !closing_since_) {
        Handle(peer, message);
      }
    }
    if (peer.standing == Standing::kStranger && peer.connection.forged())
      NoteObjection("a process has another secret than rank 0.");
  }
  peers_.remove_if([&](const Peer& peer) {
    if (peer.member() || (peer.standing == Standing::kGone && regrouping_)) return false;
    const double limit = peer.standing == Standing::kStranger ? 1 : peer.newcomer() ? INFINITY : kTimeoutsToThaw;
    return peer.connection.closed() || now_ - peer.last_heard > limit * timing_.timeout;
  });
  if (interests[0].revents == 0) return;
  for (Descriptor socket = Accept(listener_); socket.valid(); socket = Accept(listener_)) {
    KeepFromForks(socket);
    peers_.push_back({.connection = Connection(std::move(socket)), .last_heard = now_});
  }
}

void Hub::Handle(Peer& peer, Message& message) {
  const int rank = peer.hello.rank;
  Activity& activity = activities_[rank];
  if (message.kind == Kind::kHeartbeat) {
    std::vector<Progress> progress = Progress::Read(message.fields);
    if (progress != activity.progress) NoteChange();
    activity.progress = std::move(progress);
  } else if (message.kind == Kind::kTraffic && message.fields.size() == 1) {
    traffic_ += strtod(message.fields[0].c_str(), nullptr);
  } else if (message.kind == Kind::kSet && message.fields.size() == 2 && !regrouping_) {
    if (unsent_entries_.empty()) entries_due_ = now_ + kHoldEntriesARank * members_.size();
    std::ranges::move(message.fields, std::back_inserter(unsent_entries_));
  } else if (message.kind == Kind::kCollect && message.fields.size() == 3 && !regrouping_) {
    NoteChange();
    activity.round = message.fields[1];
    peer.collect = std::move(message.fields);
    FinishRound();
  } else if (message.kind == Kind::kComplaint) {
    NoteComplaint(rank, Complaint::Read(message.fields));
  } else if (message.kind == Kind::kRegroup && lobby_.open()) {
    Interrupt(absl::UnavailableError("the ranks are regrouping."));
    peer.regrouping = true;
    admitting_ |= !message.fields.empty();
  } else if (message.kind == Kind::kWithdrawal && message.fields.size() == 2) {
    if (GoesOnWithout(rank)) return Drop(rank, message.fields[0], message.fields[1]);
    lost_.insert(rank);
    Pronounce(absl::UnavailableError(absl::StrCat(NameRanks({rank}, hosts_), " ", message.fields[1])));
  }
}

void Hub::NoteComplaint(int rank, const Complaint& complaint) {
  if (regrouping_ && complaint.from_library) return;
  if (complaints_.emplace(rank, complaint).second && complaint.from_library)
    library_errors_.emplace_back(rank, complaint.error);
  const bool all_heard = (complaints_.size() == members_.size() && !lobby_.open()) || complaint.agreed;
  const double hold = all_heard ? 0 : complaint.from_library ? kHoldLibraryError : kHoldComplaint;
  verdict_due_ = std::min(verdict_due_.value_or(INFINITY), now_ + hold);
}

void Hub::NoteChange() {
  last_change_ = now_;
  traffic_ = 0;
}

void Hub::HandleStranger(Peer& peer, const Message& message) {
  Connection& connection = peer.connection;
  if (connection.closed() || (closing_since_ && !AwaitsLatecomers())) return;
  if (message.kind == Kind::kHello && (secret_.empty() || message.verified)) {
    return Greet(peer, Hello::Read(message.fields));
  }
  if (connection.authenticating()) return connection.Close();
  if (message.kind == Kind::kHello) {
    TurnAway(peer, Invalid("a process came with no secret, and rank 0 has one.\n",
                           "Set LOCKSTEP_TRUST_NETWORK=1 on all nodes or on none, or check --master-port."));
  } else if (message.kind == Kind::kChallenge && secret_.empty()) {
    TurnAway(peer, Invalid("a process came with a secret, and rank 0 has none."));
  } else if (message.kind == Kind::kChallenge && message.fields.size() == 1) {
    const std::string challenge = NewChallenge();
    connection.Send(Encode(Kind::kChallenge, Fields{challenge}));
    connection.Authenticate(secret_, message.fields[0], challenge, /*as_hub=*/true);
  }
}

void Hub::TurnAway(Peer& peer, const absl::Status& objection) {
  peer.connection.Send(Encode(Kind::kVerdict, Verdict{objection}.Write()));
  peer.connection.Close();
  NoteObjection(objection.message());
}

void Hub::NoteObjection(std::string_view objection) {
  const std::string line(objection.substr(0, objection.find('\n')));
  if (std::exchange(last_objection_, line) != line) warn_("turned away: " + line);
}

void Hub::Greet(Peer& peer, const Hello& hello) {
  // It tries again, and finds the next attempt's hub.
  if (hello.joining && (closing_since_ || own_.elasticity == Elasticity::kRestart)) return peer.connection.Close();
  std::vector<const Hello*> members;
  for (const Peer* holder : members_) members.push_back(holder == nullptr ? nullptr : &holder->hello);
  const absl::Status admission = CheckAdmission(hello, own_, members);
  if (hello.dead && (!admission.ok() || hello.restarts != own_.restarts)) {
    // The news is old, or not for this job.
    return peer.connection.Send(Encode(Kind::kVerdict, Verdict{absl::AbortedError("")}.Write()));
  }
  if (absl::IsAborted(admission) || (closing_since_ && hello.restarts > own_.restarts)) return peer.connection.Close();
  if (!admission.ok()) return TurnAway(peer, admission);

  const std::string address = PeerAddress(peer.connection.socket());
  if (!IsLoopback(address) && address != OwnAddress(peer.connection.socket())) peer.outside_address = address;
  peer.hello = hello;
  peer.standing = hello.joining ? Standing::kNewcomer : Standing::kMember;
  peer.connection.Trust();
  peer.connection.Send(Encode(Kind::kMembershiped));
  if (hello.joining) return lobby_.Tend(now_);
  members_[hello.rank] = &peer;
  hosts_[hello.rank] = hello.host;
  if (hello.dead) lost_.insert(hello.rank);
  if (closing_since_) return SendVerdict(hello.rank);
  if (hello.dead) return Pronounce(DiedError({hello.rank}, hosts_));
  complete_ = std::ranges::count(members_, nullptr) == 0;
  if (complete_) SendRosters();
}

void Hub::SendRosters() {
  // Ranks on this host may have come by loopback. They advertise the address at which the others reached it.
  const auto outsider = std::ranges::find_if(members_, [](const Peer* peer) { return !peer->outside_address.empty(); });
  const std::string here = outsider == members_.end() ? "127.0.0.1" : OwnAddress((*outsider)->connection.socket());
  Roster roster{.timeout = timing_.timeout, .changes = std::exchange(changes_, {}), .hosts = hosts_};
  for (const Peer* peer : members_)
    roster.nodes.push_back(std::ranges::find(members_, peer->node(), &Peer::node) - members_.begin());
  for (Peer* peer : members_) {
    roster.address = peer->outside_address.empty() ? here : "";
    roster.rank = peer->hello.rank;
    peer->connection.Send(Encode(Kind::kRoster, roster.Write()));
    peer->last_heard = now_;
  }
  NoteChange();
  next_warning_ = timing_.timeout;
}

void Hub::FinishRound() {
  const std::string name = activities_[0].round;
  if (name.empty() || !std::ranges::all_of(activities_, [&](const Activity& one) { return one.round == name; })) return;
  if (verdict_due_ || !CheckInStep(activities_, hosts_).ok()) return;

  const std::string route = members_[0]->collect[0];
  lobby_.Record(name, members_[0]->collect[2]);
  Fields values;
  for (Peer* peer : members_) {
    if (route != kFirstToAll || values.empty()) values.push_back(std::move(peer->collect[2]));
    peer->collect.clear();
  }
  for (Activity& activity : activities_) activity.round.clear();
  if (name == kOpen) {
    for (Peer* peer : members_) peer->seat = Unpack(values[peer->hello.rank]).at(0);
    lobby_.Open(std::stoi(Unpack(values[0]).at(1)));
    lobby_.Tend(now_);
  } else if (name == kGoodbye) {
    lobby_.DismissAll({.error = absl::CancelledError("the run has ended before it had a place for this process."),
                       .exit_status = std::stoi(values[0])});
    BeginToClose();  // Frees the port before any rank can go on to the next job.
  }
  // Most rounds only find that all agree, and each rank then gets one value in place of one for each.
  if (route == kAllToAll && std::ranges::count(values, values[0]) == std::ssize(values)) values.resize(1);
  // Rank 0 keeps what it broadcasts.
  const Frame full = Encode(Kind::kCollect, values);
  const Frame empty = Encode(Kind::kCollect);
  for (Peer* peer : members_) {
    const bool receives = route == kAllToAll || (route == kAllToFirst) == (peer == members_[0]);
    peer->connection.Send(receives ? full : empty);
  }
}

void Hub::RelayEntries() {
  if (unsent_entries_.empty() || (unsent_entries_.size() < 2 * members_.size() && now_ < entries_due_)) return;
  SendToAll(Encode(Kind::kSet, std::exchange(unsent_entries_, {})));
}

void Hub::SendToAll(const Frame& frame) {
  for (Peer* peer : members_) {
    if (peer != nullptr && peer->member()) peer->connection.Send(frame);
  }
}

void Hub::Drop(int rank, const std::string& event, const std::string& why) {
  const std::string who = NameRanks({rank}, hosts_);
  members_[rank]->Dismiss({absl::CancelledError(absl::StrCat(who, " ", why, "\nThe run goes on without it."))});
  changes_.push_back({event, who, why});
  Interrupt(absl::UnavailableError(absl::StrCat(who, " ", why)));
}

void Hub::DropLostRanks() {
  for (int rank = 1; rank < std::ssize(members_); ++rank) {
    if (members_[rank]->member() && members_[rank]->connection.closed()) Drop(rank, "died", "died.");
  }
  for (const int rank : SilentRanks()) {
    if (!GoesOnWithout(rank)) continue;
    Drop(rank, "silent",
         absl::StrCat("was silent for ", std::round(SilenceOf(members_[rank])), " s: it is frozen or cut off."));
  }
}

void Hub::Interrupt(const absl::Status& why) {
  // The libraries' errors were echoes of this.
  std::erase_if(complaints_, [](const auto& entry) { return entry.second.from_library; });
  library_errors_.clear();
  unsent_entries_.clear();
  if (complaints_.empty() && lost_.empty()) verdict_due_.reset();
  if (!std::exchange(regrouping_, true)) SendToAll(Encode(Kind::kInterruption, Fields{WriteStatus(why)}));
}

void Hub::FinishRegrouping() {
  const auto awaited = [](const Peer* peer) { return peer->member() && !peer->regrouping; };
  if (verdict_due_ || std::ranges::any_of(members_, awaited)) return;
  std::erase_if(members_, [](const Peer* peer) { return !peer->member(); });
  if (admitting_) std::ranges::copy(lobby_.Admissible(), std::back_inserter(members_));
  hosts_.clear();
  for (Peer* peer : members_) {
    peer->hello.rank = static_cast<int>(hosts_.size());
    hosts_.push_back(peer->hello.host);
    if (peer->newcomer()) changes_.push_back({"joined", NameRanks({peer->hello.rank}, hosts_), "joined."});
    peer->standing = Standing::kMember;
    peer->regrouping = false;
    peer->collect.clear();
  }
  activities_.assign(members_.size(), {});
  regrouping_ = admitting_ = false;
  lobby_.Tend(now_);
  SendRosters();
}

double Hub::LongestSilence() const {
  double longest = 0;
  for (const Peer* peer : members_) longest = std::max(longest, SilenceOf(peer));
  return longest;
}

std::vector<int> Hub::SilentRanks() const {
  std::vector<int> ranks;
  const double longest = LongestSilence();
  if (longest <= timing_.patience()) return ranks;
  // The ranks behind one cut link fell silent within a tick or two of each other.
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    if (SilenceOf(members_[rank]) > longest / 2) ranks.push_back(rank);
  }
  return ranks;
}

absl::Status Hub::CheckArrivals() {
  std::vector<int> missing;
  for (int rank = 0; rank < own_.size; ++rank) {
    if (members_[rank] == nullptr) missing.push_back(rank);
  }
  if (now_ > timing_.timeout) {
    return absl::UnavailableError(
        absl::StrCat(NameRanks(missing), " of ", own_.size, " never came: rank 0 on ", own_.host, " waited ",
                     timing_.timeout, " s.", last_objection_.empty() ? "" : "\nOne was turned away: ", last_objection_,
                     "\nStart every node with the same --master-addr and --master-port, or raise --timeout."));
  }
  if (now_ > next_warning_) {
    next_warning_ = INFINITY;
    warn_(absl::StrCat("waiting up to ", timing_.timeout, " s for ", NameRanks(missing), " of ", own_.size, "."));
  }
  return absl::OkStatus();
}

absl::Status Hub::CheckCasualties() {
  for (int rank = 0; rank < std::ssize(members_) && !GoesOnWithout(rank); ++rank) {
    if (members_[rank] == nullptr || !members_[rank]->connection.closed() || !lost_.insert(rank).second) continue;
    verdict_due_ = std::min(verdict_due_.value_or(INFINITY), now_ + kHoldDeath);
  }
  if (!verdict_due_ || now_ < *verdict_due_) return absl::OkStatus();

  // The likeliest cause comes first: a rank's own error, a death, a rank out of step, and last a library's error.
  std::map<int, absl::Status> own_errors;
  for (const auto& [rank, complaint] : complaints_) {
    if (complaint.agreed) return complaint.error;
    if (!complaint.from_library) own_errors.emplace(rank, complaint.error);
  }
  RETURN_IF_ERROR(FirstError(own_errors, hosts_));
  if (!lost_.empty()) return DiedError({lost_.begin(), lost_.end()}, hosts_);
  // It may be the echo of a rank that is about to be dropped.
  if (lobby_.open() && !library_errors_.empty() && LongestSilence() > kHoldLibraryError / 2) return absl::OkStatus();
  RETURN_IF_ERROR(CheckInStep(activities_, hosts_));
  const absl::Status error = LibraryError(library_errors_, hosts_);
  const bool all_alike = error == library_errors_[0].second;
  return {error.code(), absl::StrCat(error.message(), all_alike ? "" : Whereabouts(activities_, hosts_))};
}

absl::Status Hub::CheckProgress() {
  const double longest = LongestSilence();
  if (const std::vector<int> silent = SilentRanks(); !silent.empty()) {
    lost_.insert(silent.begin(), silent.end());
    return SilentError(silent, hosts_, longest, Whereabouts(activities_, hosts_));
  }
  if (!CheckInStep(activities_, hosts_).ok()) {
    // That can't mend, and by then every rank's next heartbeat will have said where it stands.
    verdict_due_ = now_ + 3 * timing_.tick();
    return absl::OkStatus();
  }

  const double stalled = now_ - last_change_;
  if (stalled < timing_.timeout) next_warning_ = timing_.timeout;
  // With a rank on its way to being lost, that will be the better explanation. If it comes back, the plugins'
  // connections need time to recover too.
  if (longest > timing_.patience() / 2 || (stalled > timing_.patience() && LinkIsOnlySlow(stalled))) {
    NoteChange();
    return absl::OkStatus();
  }
  if (stalled > timing_.patience()) RETURN_IF_ERROR(CheckNotStuck(activities_, hosts_, stalled));
  // Rounds are where ranks are meant to wait, for a download say.
  if (stalled > next_warning_ && std::ranges::any_of(activities_, &Activity::InCollective)) {
    warn_(absl::StrCat("some ranks have waited ", std::round(stalled),
                       " s for others, which are alive:", Whereabouts(activities_, hosts_)));
    next_warning_ *= 4;
  }
  return absl::OkStatus();
}

bool Hub::LinkIsOnlySlow(double stalled) {
  if (traffic_ < kLeastTraffic * stalled) return false;
  if (!std::exchange(said_link_is_slow_, true)) {
    warn_(absl::StrCat("the link is slow: about ", std::round(traffic_ / stalled / 1000),
                       " kB a second have arrived for ", std::round(stalled),
                       " s, and the run goes on:", Whereabouts(activities_, hosts_)));
  }
  return true;
}

void Hub::Pronounce(const absl::Status& error) {
  verdict_ = error;
  BeginToClose();
  // The first to be told on a node prints the error. A rank that has complained is sure to do so at once, before a
  // launcher that has seen it exit kills the others.
  for (const auto& [rank, complaint] : complaints_) SendVerdict(rank);
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    if (members_[rank] != nullptr && !complaints_.contains(rank)) SendVerdict(rank);
  }
  lobby_.DismissAll({error});
}

void Hub::SendVerdict(int rank) {
  Peer& peer = *members_[rank];
  if (!peer.member()) return;
  const bool speaker =
      !lost_.contains(rank) && told_nodes_.emplace(peer.hello.host + peer.outside_address, peer.hello.node_rank).second;
  peer.connection.Send(Encode(Kind::kVerdict, Verdict{verdict_, speaker}.Write()));
}

// After a death, ranks that are still starting would otherwise look for the hub until their time-out.
bool Hub::AwaitsLatecomers() const {
  return !verdict_.ok() && !lost_.empty() && std::ranges::count(members_, nullptr) > 0;
}

void Hub::BeginToClose() {
  if (!AwaitsLatecomers()) listener_.Close();
  verdict_due_.reset();
  if (!closing_since_) closing_since_ = now_;
}

// Ranks hang up first: closing on unread heartbeats would reset the connection, and could lose the last message.
bool Hub::Closed() const {
  if (!closing_since_) return false;
  if (AwaitsLatecomers()) return now_ - *closing_since_ > kLatecomerSeconds;
  return now_ - *closing_since_ > kLinger || std::ranges::all_of(peers_, [&](const Peer& peer) {
           return !peer.member() || peer.connection.closed() || lost_.contains(peer.hello.rank);
         });
}

}  // namespace lockstep::comm
