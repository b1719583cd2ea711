#include "comm/rendezvous/meeting_point.h"

#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "comm/abi/lockstep_comm.h"
#include "comm/plugin_communicator.h"
#include "comm/rendezvous/torchrun_store.h"
#include "comm/wire/network.h"

namespace lockstep::comm {
namespace {

absl::StatusOr<MeetingPoint> OnThisHost(const LaunchEnvironment& environment) {
  const std::string name = absl::StrCat(NameOf(environment.launcher), "/", environment.job_id);
  MeetingPoint point{.dial = [name] { return DialLocal(name); }, .where = "this host"};
  if (environment.rank > 0) return point;
  absl::StatusOr<Descriptor> listener = ListenLocal(name);
  if (!listener.ok()) {
    return Invalid("rank 0 can't listen for the job ", name, ": ", listener.status().message(),
                   ".\nIs another process rank 0 of the same job?");
  }
  point.listener = *std::move(listener);
  return point;
}

// Gives rank 0 a listener and the others none.
absl::StatusOr<Descriptor> ListenIfFirst(const LaunchEnvironment& environment, int port) {
  if (environment.rank > 0) return Descriptor();
  absl::StatusOr<Descriptor> listener = ListenTcp(environment.master_addr, port);
  if (listener.ok()) return listener;
  return Invalid("rank 0 can't listen at port ", port, " of ", HostName(), ": ", listener.status().message(),
                 ".\nChoose another with ",
                 environment.launcher == Launcher::kLockstep ? "--master-port" : "MASTER_PORT",
                 ", and make sure that only one node is the first.");
}

absl::StatusOr<MeetingPoint> AtMasterPort(const LaunchEnvironment& environment) {
  ASSIGN_OR_RETURN(Descriptor listener, ListenIfFirst(environment, environment.master_port));
  return MeetingPoint{.listener = std::move(listener),
                      .dial = [environment] { return DialTcp({environment.master_addr}, environment.master_port); },
                      .where = absl::StrCat(environment.master_addr, ":", environment.master_port)};
}

absl::StatusOr<MeetingPoint> ThroughAgentStore(const LaunchEnvironment& environment) {
  ASSIGN_OR_RETURN(Descriptor listener, ListenIfFirst(environment, 0));
  if (listener.valid()) {
    RETURN_IF_ERROR(PublishPort(environment.master_addr, environment.master_port, OwnPort(listener)));
  }
  const auto dial = [environment]() -> absl::StatusOr<Descriptor> {
    ASSIGN_OR_RETURN(const int port, ReadPublishedPort(environment.master_addr, environment.master_port));
    return DialTcp({environment.master_addr}, port);
  };
  return MeetingPoint{.listener = std::move(listener), .dial = dial, .where = environment.master_addr};
}

// Rank 0's `text`, on all ranks.
absl::StatusOr<std::string> BroadcastOverMpi(const Plugin& mpi, const LaunchEnvironment& environment,
                                             const std::string& interface, double timeout, std::string text) {
  PluginCommunicator communicator(mpi, environment.rank, environment.size, -1,
                                  [](const Complaint& complaint) { return complaint.error; });
  RETURN_IF_ERROR(communicator.Open({.struct_size = sizeof(LockstepConfig),
                                     .rank = environment.rank,
                                     .size = environment.size,
                                     .cuda_device = -1,
                                     .interface_name = interface.c_str(),
                                     .address = "",
                                     .timeout_ms = static_cast<int64_t>(timeout * 1000)}));
  text.resize(4096);
  RETURN_IF_ERROR(communicator.Broadcast({text.data(), text.size()}, 0, {.label = "rank 0's address"}));
  return text.substr(0, text.find('\0'));
}

absl::StatusOr<MeetingPoint> ThroughMpi(const LaunchEnvironment& environment, const std::string& interface,
                                        double timeout) {
  ASSIGN_OR_RETURN(const Plugin mpi, Plugin::Load("mpi"));
  ASSIGN_OR_RETURN(Descriptor listener, ListenIfFirst(environment, 0));
  std::string offer = absl::StrCat(OwnPort(listener));
  for (const Interface& one : Interfaces()) {
    if (interface.empty() ? !IsLoopback(one.address) : one.name == interface) absl::StrAppend(&offer, " ", one.address);
  }
  const absl::StatusOr<std::string> received = BroadcastOverMpi(mpi, environment, interface, timeout, offer);
  if (!received.ok()) {
    return absl::Status(received.status().code(), absl::StrCat(received.status().message(), "\nTo meet without MPI, ",
                                                               "set MASTER_ADDR to rank 0's host for all ranks."));
  }
  std::vector<std::string> addresses = absl::StrSplit(*received, ' ');
  const int port = static_cast<int>(strtol(addresses[0].c_str(), nullptr, 10));
  addresses.erase(addresses.begin());
  if (addresses.empty()) addresses.emplace_back("127.0.0.1");
  return MeetingPoint{.listener = std::move(listener),
                      .dial = [addresses, port] { return DialTcp(addresses, port); },
                      .where = absl::StrCat("port ", port, " of ", absl::StrJoin(addresses, " or ")),
                      .plugin = mpi};
}

}  // namespace

absl::StatusOr<MeetingPoint> FindMeetingPoint(const LaunchEnvironment& environment, const std::string& interface,
                                              double timeout) {
  if (environment.one_host) return OnThisHost(environment);
  if (environment.agent_store) return ThroughAgentStore(environment);
  if (!environment.master_addr.empty()) return AtMasterPort(environment);
  if (environment.launcher == Launcher::kMpirun) return ThroughMpi(environment, interface, timeout);
  return Invalid("this process is rank ", environment.rank, " of ", environment.size,
                 ", but nothing says where rank 0 runs.\nSet MASTER_ADDR to its host for all ranks.");
}

}  // namespace lockstep::comm
