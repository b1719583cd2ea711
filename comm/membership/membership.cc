#include "comm/membership/membership.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "comm/membership/admission.h"

namespace lockstep::comm {
namespace {

using Cause = Change::Cause;

// Where each rank sets a key of the store, all are passed on in one message. This is how long one waits for the others.
constexpr double kHoldEntriesARank = 0.002;
constexpr double kLinger = 2;
constexpr double kArrivalWarningAfter = 10;

Frame VerdictFrame(const Verdict& verdict) { return Encode(Kind::kVerdict, verdict.Write()); }

}  // namespace

Membership::Membership(Hello leader, Timing timing)
    : leader_(std::move(leader)),
      timing_(timing),
      newcomers_(peers_, actions_, leader_, timing),
      members_(leader_.size),
      hosts_(leader_.size),
      activities_(leader_.size),
      stalls_(timing) {}

bool Membership::OnHello(PeerId id, const Hello& hello, Route route) {
  const bool ended = state_ == State::kEnded;
  std::vector<const Hello*> members;
  for (const Peer* member : members_) members.push_back(member == nullptr ? nullptr : &member->hello);
  const absl::Status admission = CheckAdmission(hello, leader_, members);
  if (hello.dead && (!admission.ok() || hello.restarts != leader_.restarts)) {
    // The news is old, or not for this job.
    actions_.emplace_back(Send{id, VerdictFrame({absl::AbortedError("")})});
    return false;
  }
  // A process that gets no answer tries again, and so finds the hub of the next attempt.
  const bool for_next_attempt = hello.joining
                                    ? ended || leader_.elasticity == Elasticity::kRestart
                                    : absl::IsAborted(admission) || (ended && hello.restarts > leader_.restarts);
  if (!for_next_attempt && !admission.ok()) {
    actions_.emplace_back(Send{id, VerdictFrame({admission})});
    OnRefusal(admission.message());
  }
  if (for_next_attempt || !admission.ok()) {
    actions_.emplace_back(Disconnect{id});
    return false;
  }

  const Peer::State state = hello.joining ? Peer::State::kWaiting : Peer::State::kMember;
  Peer& peer = peers_.emplace(id, Peer{id, state, hello, std::move(route), now_}).first->second;
  actions_.emplace_back(Send{id, Encode(Kind::kAccepted)});
  if (hello.joining) return newcomers_.Update(now_), true;
  members_[hello.rank] = &peer;
  hosts_[hello.rank] = hello.host;
  if (hello.dead) faults_.AddLoss(hello.rank, now_);
  if (ended) {
    SendVerdict(hello.rank);
  } else if (hello.dead) {
    Fail(DiedError({hello.rank}, hosts_));
  } else if (std::ranges::count(members_, nullptr) == 0) {
    BeginGeneration();
  }
  return true;
}

void Membership::OnRefusal(std::string_view objection) {
  const std::string line(objection.substr(0, objection.find('\n')));
  if (std::exchange(last_objection_, line) != line) actions_.emplace_back(Warn{"turned away: " + line});
}

bool Membership::Needs(PeerId id) const {
  const auto found = peers_.find(id);
  return found != peers_.end() && found->second.state != Peer::State::kGone;
}

void Membership::OnBytes(PeerId id) {
  if (Needs(id)) peers_.at(id).last_heard = now_;
}

void Membership::OnMessage(PeerId id, Message message) {
  if (!Needs(id) || state_ == State::kEnded) return;
  Peer& peer = peers_.at(id);
  if (peer.member()) return OnMembersMessage(peer, message);
  if (message.kind == Kind::kHeartbeat) return;
  if (const absl::Status objection = newcomers_.OnMessage(peer, message); !objection.ok())
    OnRefusal(objection.message());
  newcomers_.Update(now_);
}

void Membership::OnMembersMessage(Peer& peer, Message& message) {
  const int rank = peer.hello.rank;
  const bool regrouping = state_ == State::kRegrouping;
  Activity& activity = activities_[rank];
  if (message.kind == Kind::kHeartbeat) {
    std::vector<Progress> progress = Progress::Read(message.fields);
    if (progress != activity.progress) stalls_.NoteProgress(now_);
    activity.progress = std::move(progress);
  } else if (message.kind == Kind::kTraffic && message.fields.size() == 1) {
    stalls_.NoteTraffic(strtod(message.fields[0].c_str(), nullptr));
  } else if (message.kind == Kind::kSet && message.fields.size() == 2 && !regrouping) {
    if (unsent_entries_.empty()) entries_due_ = now_ + kHoldEntriesARank * members_.size();
    std::ranges::move(message.fields, std::back_inserter(unsent_entries_));
  } else if (message.kind == Kind::kCollect && message.fields.size() == 3 && !regrouping) {
    stalls_.NoteProgress(now_);
    activity.round = message.fields[1];
    peer.collect = std::move(message.fields);
    FinishRound();
  } else if (message.kind == Kind::kComplaint) {
    const Complaint complaint = Complaint::Read(message.fields);
    const size_t others = faults_.complaints().size() - faults_.complaints().count(rank);
    if (!regrouping || !complaint.from_library)
      faults_.AddComplaint(rank, complaint, others + 1 == members_.size() && !newcomers_.open(), now_);
  } else if (message.kind == Kind::kRegroup && newcomers_.open()) {
    Interrupt(absl::UnavailableError("the ranks are regrouping."));
    peer.state = Peer::State::kRegrouping;
    admitting_ |= !message.fields.empty();
  } else if (message.kind == Kind::kWithdrawal) {
    const auto [cause, why] = Withdrawal::Read(message.fields);
    OnLoss(rank, cause, why);
  }
}

void Membership::OnDisconnect(PeerId id) {
  if (!Needs(id)) return;
  Peer& peer = peers_.at(id);
  peer.connected = false;
  if (peer.member() && state_ != State::kEnded) OnLoss(peer.hello.rank, Cause::kDied, "died.");
}

void Membership::OnLoss(int rank, Cause cause, const std::string& why) {
  const std::string who = NameRanks({rank}, hosts_), what = absl::StrCat(who, " ", why);
  if (GoesOnWithout(rank)) {
    members_[rank]->Dismiss({absl::CancelledError(what + "\nThe run goes on without it.")}, actions_);
    changes_.push_back({cause, who, why});
    return Interrupt(absl::UnavailableError(what));
  }
  faults_.AddLoss(rank, now_);
  // A death may be the effect of an error that is still on its way.
  if (cause != Cause::kDied) Fail(absl::UnavailableError(what));
}

void Membership::OnTick() {
  if (state_ == State::kEnded) return;
  RelayEntries();
  for (const int rank : SilentRanks()) {
    if (!GoesOnWithout(rank)) continue;
    OnLoss(rank, Cause::kSilent,
           absl::StrCat("was silent for ", std::round(SilenceOf(members_[rank])), " s: it is frozen or cut off."));
  }
  if (state_ == State::kRegrouping) FinishRegrouping();
  const bool heartbeat_due = now_ >= next_heartbeat_;
  if (const absl::Status failure = FindFailure(heartbeat_due); !failure.ok()) return Fail(failure);
  if (!heartbeat_due) return;
  next_heartbeat_ = now_ + timing_.tick();
  newcomers_.Update(now_);
  if (state_ != State::kRegrouping)
    std::erase_if(peers_, [](const auto& entry) { return entry.second.state == Peer::State::kGone; });
  static const Frame heartbeat = Encode(Kind::kHeartbeat);
  for (const auto& [id, peer] : peers_) {
    if (peer.state != Peer::State::kGone) actions_.emplace_back(Send{id, heartbeat});
  }
}

void Membership::FinishRound() {
  const std::string name = activities_[0].round;
  if (name.empty() || !std::ranges::all_of(activities_, [&](const Activity& one) { return one.round == name; })) return;
  if (faults_.pending() || !CheckInStep(activities_, hosts_).ok()) return;

  const std::string route = members_[0]->collect[0];
  newcomers_.Record(name, members_[0]->collect[2]);
  Fields values;
  for (Peer* peer : members_) {
    if (route != kFirstToAll || values.empty()) values.push_back(std::move(peer->collect[2]));
    peer->collect.clear();
  }
  for (Activity& activity : activities_) activity.round.clear();
  if (name == kOpen) {
    for (Peer* peer : members_) peer->gpu = Unpack(values[peer->hello.rank]).at(0);
    newcomers_.Open(std::stoi(Unpack(values[0]).at(1)));
    newcomers_.Update(now_);
  } else if (name == kGoodbye) {
    newcomers_.DismissAll({.error = absl::CancelledError("the run has ended before it had a place for this process."),
                           .exit_status = std::stoi(values[0])});
    End();
  }
  // Most rounds only find that all agree, and each rank then gets one value in place of one for each.
  if (route == kAllToAll && std::ranges::count(values, values[0]) == std::ssize(values)) values.resize(1);
  const Frame full = Encode(Kind::kCollect, values);
  static const Frame empty = Encode(Kind::kCollect);
  for (const Peer* peer : members_) {
    // Rank 0 keeps what it broadcasts.
    const bool receives = route == kAllToAll || (route == kAllToFirst) == (peer == members_[0]);
    actions_.emplace_back(Send{peer->id, receives ? full : empty});
  }
}

void Membership::RelayEntries() {
  if (unsent_entries_.empty() || (unsent_entries_.size() < 2 * members_.size() && now_ < entries_due_)) return;
  SendToMembers(Encode(Kind::kSet, std::exchange(unsent_entries_, {})));
}

void Membership::SendToMembers(const Frame& frame) {
  for (const Peer* peer : members_) {
    if (peer != nullptr && peer->member()) actions_.emplace_back(Send{peer->id, frame});
  }
}

void Membership::Interrupt(const absl::Status& why) {
  faults_.ForgetEchoes();
  unsent_entries_.clear();
  if (std::exchange(state_, State::kRegrouping) != State::kRegrouping)
    SendToMembers(Encode(Kind::kInterruption, Fields{WriteStatus(why)}));
}

void Membership::FinishRegrouping() {
  if (faults_.pending() || std::ranges::count(members_, Peer::State::kMember, &Peer::state) > 0) return;
  std::erase_if(members_, [](const Peer* peer) { return !peer->member(); });
  if (std::exchange(admitting_, false)) {
    newcomers_.Update(now_);
    std::ranges::copy(newcomers_.Admissible(), std::back_inserter(members_));
  }
  hosts_.clear();
  for (Peer* peer : members_) {
    peer->hello.rank = static_cast<int>(hosts_.size());
    hosts_.push_back(peer->hello.host);
    if (peer->newcomer()) changes_.push_back({Cause::kJoined, NameRanks({peer->hello.rank}, hosts_), "joined."});
    peer->state = Peer::State::kMember;
    peer->collect.clear();
  }
  activities_.assign(members_.size(), {});
  newcomers_.Update(now_);
  BeginGeneration();
}

void Membership::BeginGeneration() {
  state_ = State::kRunning;
  // Ranks on this host may have come by loopback. They advertise the address at which the others reached it.
  const auto is_remote = [](const Peer* peer) { return !peer->route.peer_address.empty(); };
  const auto remote = std::ranges::find_if(members_, is_remote);
  const std::string here = remote == members_.end() ? "127.0.0.1" : (*remote)->route.hub_address;
  Roster roster{.timeout = timing_.timeout, .changes = std::exchange(changes_, {}), .hosts = hosts_};
  for (const Peer* peer : members_)
    roster.nodes.push_back(std::ranges::find(members_, peer->node(), &Peer::node) - members_.begin());
  for (Peer* peer : members_) {
    roster.address = is_remote(peer) ? "" : here;
    roster.rank = peer->hello.rank;
    actions_.emplace_back(Send{peer->id, Encode(Kind::kRoster, roster.Write())});
    peer->last_heard = now_;
  }
  stalls_.NoteProgress(now_);
}

double Membership::LongestSilence() const {
  double longest = 0;
  for (const Peer* peer : members_) longest = std::max(longest, SilenceOf(peer));
  return longest;
}

std::vector<int> Membership::SilentRanks() const {
  std::vector<int> ranks;
  const double longest = LongestSilence();
  if (longest <= timing_.patience()) return ranks;
  // The ranks behind one cut link fell silent within a tick or two of each other.
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    if (SilenceOf(members_[rank]) > longest / 2) ranks.push_back(rank);
  }
  return ranks;
}

absl::Status Membership::FindFailure(bool heartbeat_due) {
  if (faults_.pending()) {
    // A library's error may be the echo of a rank that is about to be dropped.
    const bool may_be_echo =
        newcomers_.open() && faults_.only_from_libraries() && LongestSilence() > Faults::kHoldLibraryError / 2;
    return faults_.IsDue(now_) && !may_be_echo ? faults_.Cause(activities_, hosts_) : absl::OkStatus();
  }
  if (!heartbeat_due || state_ == State::kRegrouping) return absl::OkStatus();
  return state_ == State::kGathering ? CheckArrivals() : CheckProgress();
}

absl::Status Membership::CheckArrivals() {
  std::vector<int> missing;
  for (int rank = 0; rank < leader_.size; ++rank) {
    if (members_[rank] == nullptr) missing.push_back(rank);
  }
  if (now_ > timing_.timeout) {
    return absl::UnavailableError(
        absl::StrCat(NameRanks(missing), " of ", leader_.size, " never came: rank 0 on ", leader_.host, " waited ",
                     timing_.timeout, " s.", last_objection_.empty() ? "" : "\nOne was turned away: ", last_objection_,
                     "\nStart every node with the same --master-addr and --master-port, or raise --timeout."));
  }
  if (now_ > kArrivalWarningAfter && !std::exchange(said_who_is_missing_, true)) {
    actions_.emplace_back(Warn{
        absl::StrCat("waiting up to ", timing_.timeout, " s for ", NameRanks(missing), " of ", leader_.size, ".")});
  }
  return absl::OkStatus();
}

absl::Status Membership::CheckProgress() {
  const double longest = LongestSilence();
  if (const std::vector<int> silent = SilentRanks(); !silent.empty()) {
    for (const int rank : silent) faults_.AddLoss(rank, now_);
    return SilentError(silent, hosts_, longest, Whereabouts(activities_, hosts_));
  }
  if (!CheckInStep(activities_, hosts_).ok()) {
    // The job has failed. The verdict waits for each rank's next heartbeat, so that it can say where they all stand.
    faults_.AddDisorder(now_ + 3 * timing_.tick());
    return absl::OkStatus();
  }
  // A rank that is on its way to being lost explains a stall better. If it comes back, the plugins' connections need
  // time to recover too.
  if (longest > timing_.patience() / 2) stalls_.NoteProgress(now_);
  return stalls_.Check(now_, activities_, hosts_, actions_);
}

void Membership::Fail(const absl::Status& verdict) {
  verdict_ = verdict;
  End();
  // The first to be told on a node prints the error. A rank that has complained is sure to do so at once, before an
  // agent that has seen it exit kills the others.
  for (const auto& [rank, complaint] : faults_.complaints()) SendVerdict(rank);
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    if (members_[rank] != nullptr && !faults_.complaints().contains(rank)) SendVerdict(rank);
  }
  newcomers_.DismissAll({verdict});
}

void Membership::SendVerdict(int rank) {
  const Peer& peer = *members_[rank];
  if (!peer.member()) return;
  const bool speaker = !faults_.lost().contains(rank) &&
                       told_nodes_.emplace(peer.hello.host + peer.route.peer_address, peer.hello.node_rank).second;
  actions_.emplace_back(Send{peer.id, VerdictFrame({verdict_, speaker})});
}

// After a death, ranks that are still starting would otherwise look for the hub until their time-out.
bool Membership::AwaitsLatecomers() const {
  return !verdict_.ok() && !faults_.lost().empty() && std::ranges::count(members_, nullptr) > 0;
}

void Membership::End() {
  if (std::exchange(state_, State::kEnded) != State::kEnded) ended_at_ = now_;
}

// Ranks hang up first: closing on unread heartbeats would reset the connection, and could lose the last message.
bool Membership::Done() const {
  if (state_ != State::kEnded) return false;
  if (AwaitsLatecomers()) return now_ - ended_at_ > kLatecomerSeconds;
  return now_ - ended_at_ > kLinger || std::ranges::all_of(members_, [&](const Peer* peer) {
           return peer == nullptr || !peer->member() || !peer->connected || faults_.lost().contains(peer->hello.rank);
         });
}

}  // namespace lockstep::comm
