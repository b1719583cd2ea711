#include "comm/job.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/abi/lockstep_comm.h"
#include "comm/control/agent_channel.h"
#include "comm/control/grace.h"
#include "comm/control/watchdog.h"
#include "comm/membership/diagnosis.h"
#include "comm/membership/protocol.h"
#include "comm/plugin_communicator.h"
#include "comm/rendezvous/meeting_point.h"
#include "comm/rendezvous/rendezvous.h"
#include "comm/wire/network.h"
#include "comm/wire/secret.h"

namespace lockstep::comm {
namespace {

// Marks an error that all ranks were given alike.
constexpr char kAgreedMark[] = "lockstep/agreed";

// Lends the job's store to a plugin, with keys that are one communicator's own.
struct StoreAdapter {
  Watchdog& watchdog;
  std::string prefix;

  static LockstepCode Set(void* context, const char* key, const void* value, uint64_t size, int64_t /*timeout_ms*/,
                          LockstepError* /*error*/) {
    auto& self = *static_cast<StoreAdapter*>(context);
    self.watchdog.Set(self.prefix + key, size == 0 ? "" : std::string(static_cast<const char*>(value), size));
    return LOCKSTEP_OK;
  }

  static LockstepCode Get(void* context, const char* key, void* value, uint64_t capacity, uint64_t* size,
                          int64_t timeout_ms, LockstepError* error) {
    auto& self = *static_cast<StoreAdapter*>(context);
    const absl::StatusOr<std::string> found =
        self.watchdog.Get(self.prefix + key, std::chrono::milliseconds(timeout_ms));
    if (!found.ok()) {
      error->message[found.status().message().copy(error->message, sizeof(error->message) - 1)] = '\0';
      return absl::IsDeadlineExceeded(found.status()) ? LOCKSTEP_TIMED_OUT : LOCKSTEP_ABORTED;
    }
    *size = found->size();
    found->copy(static_cast<char*>(value), capacity);
    return LOCKSTEP_OK;
  }
};

absl::Status CheckMemory(const PluginInfo& plugin, int cuda_device) {
  if (cuda_device < 0 ? plugin.host_memory : plugin.cuda_memory) return absl::OkStatus();
  return Invalid("the ", plugin.name, " plugin doesn't take buffers ",
                 cuda_device < 0 ? "in host memory.\nTrain on a GPU, or use gloo or mpi."
                                 : "on a GPU.\nConnect it for host memory, or use nccl.");
}

}  // namespace

struct Job::State {
  LaunchEnvironment environment;
  bool joining = false;
  int local_rank = 0;
  Roster roster;
  std::string named_interface;
  Interface interface;
  std::set<const LockstepPlugin*> plugins;
  bool left = false;
  bool withdrawn = false;

  std::unique_ptr<Hub> hub;
  std::unique_ptr<Watchdog> watchdog;
  std::function<absl::Status()> prepare;

  template <typename... Arguments>
  absl::StatusOr<Fields> Collect(Arguments&&... arguments) const {
    if (prepare) RETURN_IF_ERROR(prepare());
    return watchdog->Collect(std::forward<Arguments>(arguments)...);
  }

  absl::Status Agreed(absl::Status status) const {
    status.SetPayload(kAgreedMark, absl::Cord());
    return Muted(status, roster.nodes[roster.rank] != roster.rank);
  }

  void CloseCommunicators() const {
    for (PluginCommunicator* communicator : watchdog->communicators()) {
      communicator->Interrupt();
      communicator->Close();
    }
  }

  // NCCL keeps a process's first interface, so a job that other hosts may yet join must not start on loopback.
  absl::StatusOr<Interface> FindInterface() const {
    const std::string& master = environment.master_addr;
    const bool may_spread = environment.elasticity == Elasticity::kLive && !environment.one_host &&
                            !IsLoopback(master) && master != "localhost";
    return ChooseInterface(named_interface,
                           may_spread && IsLoopback(roster.address) ? OutwardAddress(master) : roster.address);
  }

  // Returns false if the roster has not come yet.
  absl::StatusOr<bool> TakeRoster() {
    ASSIGN_OR_RETURN(std::optional<Roster> next, watchdog->AwaitRoster(std::chrono::milliseconds(100)));
    if (!next) return false;
    roster = *std::move(next);
    joining = false;
    // An interface that goes down may lose its address, and the ranks on this host can go on without it.
    interface = FindInterface().value_or(interface);
    return true;
  }

  absl::Status TakeLeave(int exit_status) {
    RETURN_IF_ERROR(watchdog->Collect(kFirstToAll, kLeave).status());
    for (PluginCommunicator* communicator : watchdog->communicators()) RETURN_IF_ERROR(communicator->Drain());
    RETURN_IF_ERROR(ShutPluginsDown());
    return watchdog->Collect(kFirstToAll, kGoodbye, absl::StrCat(exit_status)).status();
  }

  absl::Status ShutPluginsDown() {
    for (PluginCommunicator* communicator : watchdog->communicators()) communicator->Close();
    for (const LockstepPlugin* table : std::exchange(plugins, {})) {
      if (LockstepError error{}; table->shutdown(&error) != LOCKSTEP_OK) {
        return absl::UnavailableError(
            absl::StrCat("the ", table->describe()->name, " plugin failed to shut down: ", error.message));
      }
    }
    return absl::OkStatus();
  }
};

absl::StatusOr<std::unique_ptr<Job>> Job::Join(const std::optional<LaunchEnvironment>& environment,
                                               JobOptions options) {
  const double timeout = options.timeout.count();
  if (!(timeout > 0)) return Invalid("the time-out is ", timeout, " s, and must be more than 0.");
  const Timing timing{std::min(timeout, 1e8)};
  if (!options.last_resort) options.last_resort = ExitWithError;
  if (!options.warn) options.warn = PrintWarning;
  LaunchEnvironment place = environment.value_or(LaunchEnvironment());
  if (place.size == 1 && place.elasticity == Elasticity::kNone) place = {.one_host = true, .job_id = NewJobId()};

  ASSIGN_OR_RETURN(const double grace, GraceSeconds(options.grace));
  // A Unix socket admits only its user.
  ASSIGN_OR_RETURN(const std::string secret, place.one_host ? "" : options.secret ? *options.secret : ReadSecret());
  Hello hello = HelloOf(place);
  hello.marks = std::move(options.marks);

  ASSIGN_OR_RETURN(MeetingPoint point, FindMeetingPoint(place, options.interface, timing.timeout));
  absl::StatusOr<Admission> met = Rendezvous(place, hello, secret, point, timing, options.warn);
  if (!met.ok()) TellAgent(place, {.event = Report::Event::kFailed, .code = met.status().code()});
  ASSIGN_OR_RETURN(Admission admission, std::move(met));
  auto state = std::make_unique<State>();
  const std::vector<int>& nodes = admission.roster.nodes;
  state->environment = place;
  state->joining = place.joining;
  state->local_rank = place.local_rank.value_or(
      place.joining ? admission.roster.local_rank : std::count(&nodes[0], &nodes[place.rank], nodes[place.rank]));
  state->roster = admission.roster;
  state->named_interface = options.interface;
  if (point.plugin) state->plugins.insert(&point.plugin->table());
  state->hub = std::move(admission.hub);
  state->watchdog = std::make_unique<Watchdog>(std::move(admission.connection), std::move(admission.unread), place,
                                               admission.roster, grace, std::move(options.last_resort));
  std::unique_ptr<Job> job(new Job(std::move(state)));

  const absl::StatusOr<Interface> interface = job->state_->FindInterface();
  if (const absl::Status agreed = job->Agree(interface.status()); !agreed.ok()) return job->Fail(agreed);
  job->state_->interface = *interface;
  return job;
}

Job::Job(std::unique_ptr<State> state) : state_(std::move(state)) {}

Job::~Job() {
  if (state_->left) return;
  if (std::uncaught_exceptions() > 0) {
    Fail(absl::AbortedError("an exception ended it.")).IgnoreError();
  } else if (!state_->watchdog->delivered()) {
    if (const absl::Status status = Leave(); !status.ok()) PrintErrorOnce(status);
  }
}

int Job::rank() const { return state_->roster.rank; }
int Job::size() const { return static_cast<int>(hosts().size()); }
int Job::local_rank() const { return state_->local_rank; }
int Job::local_size() const { return std::ranges::count(state_->roster.nodes, state_->roster.nodes[rank()]); }
const std::vector<std::string>& Job::hosts() const { return state_->roster.hosts; }
const std::vector<int>& Job::nodes() const { return state_->roster.nodes; }
const std::string& Job::interface() const { return state_->interface.name; }
const std::string& Job::address() const { return state_->interface.address; }
const LaunchEnvironment& Job::environment() const { return state_->environment; }
bool Job::joining() const { return state_->joining; }

void Job::BeforeEachCall(std::function<absl::Status()> prepare) { state_->prepare = std::move(prepare); }

absl::StatusOr<std::vector<std::string>> Job::AllGather(std::string value) {
  return state_->Collect(kAllToAll, "Job::AllGather", std::move(value));
}

absl::StatusOr<std::string> Job::Broadcast(std::string value) {
  ASSIGN_OR_RETURN(Fields values, state_->Collect(kFirstToAll, kBroadcast, rank() == 0 ? value : ""));
  return std::move(values.empty() ? value : values[0]);
}

absl::StatusOr<std::string> Job::BroadcastState(std::string value) {
  ASSIGN_OR_RETURN(Fields values, state_->Collect(kFirstToAll, "Job::BroadcastState", rank() == 0 ? value : ""));
  return std::move(values.empty() ? value : values[0]);
}

absl::StatusOr<std::vector<std::string>> Job::Gather(std::string value) {
  return state_->Collect(kAllToFirst, "Job::Gather", std::move(value));
}

absl::StatusOr<std::string> Job::Combine(std::string value,
                                         const std::function<std::string(const std::vector<std::string>&)>& combine) {
  ASSIGN_OR_RETURN(const Fields values, Gather(std::move(value)));
  return BroadcastState(values.empty() ? "" : combine(values));
}

absl::Status Job::Meet(std::string what) { return state_->Collect(kFirstToAll, std::move(what)).status(); }

absl::Status Job::Agree(const absl::Status& status) {
  ASSIGN_OR_RETURN(const Fields all, state_->Collect(kAllToAll, "Job::Agree", WriteStatus(status)));
  std::map<int, absl::Status> errors;
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (absl::Status error = ReadStatus(all[rank]); !error.ok()) errors.emplace(rank, std::move(error));
  }
  return state_->Agreed(FirstError(errors, hosts()));
}

absl::Status Job::RequireSame(const std::map<std::string, std::string>& facts) {
  Fields own;
  for (const auto& [name, value] : facts) own.insert(own.end(), {name, value});
  ASSIGN_OR_RETURN(const Fields all, state_->Collect(kAllToAll, kRequireSame, Pack(own)));
  std::vector<std::map<std::string, std::string>> by_rank(all.size());
  for (size_t rank = 0; rank < all.size(); ++rank) {
    const Fields fields = Unpack(all[rank]);
    for (size_t i = 0; i + 1 < fields.size(); i += 2) by_rank[rank][fields[i]] = fields[i + 1];
  }
  return state_->Agreed(CheckSame(by_rank, hosts()));
}

absl::StatusOr<Communicator*> Job::Connect(const Plugin& plugin, int cuda_device, bool idle_alone) {
  // These also bring the ranks together, so that the plugin's time limit isn't spent waiting for a slow one.
  RETURN_IF_ERROR(RequireSame({{"the plugin", plugin.info().name}}));
  RETURN_IF_ERROR(Agree(CheckMemory(plugin.info(), cuda_device)));

  Watchdog& watchdog = *state_->watchdog;
  StoreAdapter adapter{watchdog, absl::StrCat(watchdog.communicators().size(), "/")};
  const LockstepStore store{sizeof(store), &adapter, StoreAdapter::Set, StoreAdapter::Get};
  PluginCommunicator& communicator = watchdog.Adopt(std::make_unique<PluginCommunicator>(
      plugin, joining() ? 0 : rank(), joining() ? 1 : size(), cuda_device,
      std::bind_front(&Watchdog::FailOrInterrupt, &watchdog), std::bind_front(&Watchdog::Collect, &watchdog, kAllToAll),
      std::bind_front(&Watchdog::EndProcess, &watchdog)));
  if (idle_alone && communicator.size() == 1) return &communicator;
  state_->plugins.insert(&plugin.table());
  RETURN_IF_ERROR(communicator.Open({.struct_size = sizeof(LockstepConfig),
                                     .rank = communicator.rank(),
                                     .size = communicator.size(),
                                     .cuda_device = cuda_device,
                                     .store = &store,
                                     .interface_name = state_->interface.name.c_str(),
                                     .address = state_->interface.address.c_str(),
                                     .timeout_ms = static_cast<int64_t>(state_->roster.timeout * 1000)}));
  return &communicator;
}

absl::Status Job::Leave(int exit_status) {
  if (joining() && !state_->left) Withdraw(Change::Cause::kLeft, "left.");
  if (std::exchange(state_->left, true)) return state_->withdrawn ? absl::OkStatus() : state_->watchdog->verdict();
  absl::Status status = state_->TakeLeave(exit_status);
  while (IsInterruption(status)) {
    status = Regroup(/*admit=*/false, [] {}).status();
    if (status.ok()) status = state_->TakeLeave(exit_status);
  }
  if (!status.ok()) return state_->watchdog->delivered() ? status : Fail(status);
  TellAgent(environment(), {Report::Event::kEnded});
  state_->hub.reset();  // The process may end at once, so the others must have their goodbye first.
  return absl::OkStatus();
}

absl::Status Job::Open(const std::string& gpu, int most_ranks) {
  return state_->watchdog->Collect(kAllToFirst, kOpen, Pack(Fields{gpu, absl::StrCat(most_ranks)})).status();
}

absl::StatusOr<std::vector<Change>> Job::Regroup(bool admit, const std::function<void()>& let_go) {
  state_->CloseCommunicators();
  let_go();
  state_->watchdog->AskForRoster(Encode(Kind::kRegroup, admit ? Fields{"admit"} : Fields()));
  for (bool taken = false; !taken;) {
    ASSIGN_OR_RETURN(taken, state_->TakeRoster());
  }
  return state_->roster.changes;
}

absl::StatusOr<bool> Job::AwaitAdmission(const std::string& gpu, const std::function<void()>& let_go,
                                         const std::function<bool()>& gives_up) {
  state_->CloseCommunicators();
  let_go();
  state_->watchdog->AskForRoster(Encode(Kind::kReady, Fields{gpu}));
  for (bool taken = false; !taken;) {
    if (gives_up()) return false;
    ASSIGN_OR_RETURN(taken, state_->TakeRoster());
  }
  return true;
}

void Job::Withdraw(Change::Cause cause, const std::string& why) {
  state_->left = state_->withdrawn = true;
  state_->watchdog->Withdraw({cause, why});
  state_->CloseCommunicators();
  state_->hub.reset();
}

bool Job::withdrawn() const { return state_->withdrawn; }

bool Job::IsInterruption(const absl::Status& status) const {
  return !status.ok() && status == state_->watchdog->interruption() && !state_->watchdog->delivered();
}

bool Job::has_newcomers() const { return state_->hub->has_newcomers(); }
int Job::available_nodes() const { return state_->hub->available_nodes(); }
void Job::NoteCheckpoint() const { TellAgent(environment(), {Report::Event::kCheckpoint}); }

absl::Status Job::Fail(const absl::Status& error) {
  const Complaint complaint{.error = error, .agreed = error.GetPayload(kAgreedMark).has_value()};
  absl::Status verdict = state_->watchdog->Fail(complaint);
  state_->CloseCommunicators();
  return verdict;
}

void PrintErrorOnce(const absl::Status& error) {
  if (!error.ok() && !IsMuted(error)) PrintError(error.message());
}

void ExitWithError(const absl::Status& error) {
  PrintErrorOnce(error);
  fflush(stdout);
  _exit(absl::IsInvalidArgument(error) ? 2 : 1);
}

}  // namespace lockstep::comm
