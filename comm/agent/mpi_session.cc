#include "comm/agent/mpi_session.h"

#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <iomanip>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "comm/agent/pinning.h"
#include "comm/agent/signal_queue.h"
#include "comm/launch/ancestry.h"
#include "comm/wire/secret.h"

namespace lockstep::comm {
namespace {

namespace fs = std::filesystem;

constexpr char kFolderVariable[] = "PRTE_MCA_prte_tmpdir_base";
constexpr char kFolderPrefix[] = "lockstep-mpi-";

constexpr unsigned char kBindToLoopback[] = {
#include "comm/agent/bind_to_loopback.inc"
};
constexpr char kOnLoopbackVariable[] = "LOCKSTEP_ON_LOOPBACK";

// A path by which another process of this user opens our descriptor; mpirun passes none on.
std::string PathOf(const Descriptor& descriptor) { return absl::StrCat("/proc/", getpid(), "/fd/", descriptor.get()); }

// Empty if `mpirun`'s installation has no such program.
std::string Sibling(const fs::path& mpirun, const char* name) {
  const fs::path path = mpirun.parent_path() / name;
  return access(path.c_str(), X_OK) == 0 ? path : "";
}

// Only a name for mpirun to tell nodes apart by. It is never looked up.
std::string NodeName(int node) { return node == 0 ? "localhost" : absl::StrCat("lockstep-node", node); }

// Without the variables of an outer launcher or scheduler, on which mpirun would act.
Variables RuntimeVariables(const fs::path& mpirun) {
  Variables variables = ProcessVariables();
  std::erase_if(variables, [](const auto& variable) {
    const std::string& name = variable.first;
    if (absl::StrContains(name, "_MCA_") || name.ends_with("_PREFIX")) return false;
    constexpr std::string_view kOuter[] = {"SLURM_", "PBS_", "LSB_", "PMI_", "PMIX_", "PRTE_", "OMPI_"};
    return std::ranges::any_of(kOuter, [&](std::string_view prefix) { return name.starts_with(prefix); });
  });
  // mpirun sends its variables to other nodes in the clear.
  variables.erase(kSecretVariable);
  // Shared memory is named after the job. Its usual name holds a process id, which containers on one host can share.
  variables["PMIX_SERVER_NSPACE"] = "lockstep-" + NewJobId();
  // Open MPI won't start without one, and services and batch systems may set none.
  variables.emplace("HOME", "/nonexistent");
  // Open MPI remembers where it was installed, and Lockstep's own copy may have been moved since.
  const fs::path prefix = mpirun.parent_path().parent_path();
  if (std::error_code error; fs::exists(prefix / "lib/libpmix.so.2", error) && !Sibling(mpirun, "prted").empty()) {
    for (const char* name : {"OPAL_PREFIX", "PRTE_PREFIX", "PMIX_PREFIX"}) variables.emplace(name, prefix);
  }
  return variables;
}

Variables ThoseOfMpi(Variables variables) {
  std::erase_if(variables, [](const auto& variable) {
    constexpr std::string_view kOfMpi[] = {"OMPI_", "OPAL_", "PMIX_", "PRTE_"};
    const std::string& name = variable.first;
    return name != "HOME" && std::ranges::none_of(kOfMpi, [&](auto prefix) { return name.starts_with(prefix); });
  });
  return variables;
}

std::vector<std::string> InterfaceFlags(const Job& launchers) {
  // The daemons refuse to be told loopback.
  if (launchers.interface() == "lo") return {};
  return {"--prtemca", "prte_if_include", launchers.interface()};
}

}  // namespace

void SpareUcxHooks(const Cluster& cluster) {
  constexpr const char* kTransportChoices[] = {"OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_mtl"};
  const bool chosen = std::ranges::any_of(kTransportChoices, [](const char* name) { return std::getenv(name); });
  if (cluster.nnodes == 1 && !chosen) setenv("UCX_MEM_EVENTS", "n", /*overwrite=*/0);
}

std::vector<std::string> DaemonArguments(std::string_view ssh_command) {
  std::vector<std::string> arguments;
  std::istringstream words{std::string(ssh_command)};
  for (std::string flag, name, value; words >> std::quoted(flag);) {
    if ((flag != "--prtemca" && flag != "--pmixmca") || !(words >> std::quoted(name) >> std::quoted(value))) continue;
    if (name != "prte_if_include" && name != "plm_ssh_agent") arguments.insert(arguments.end(), {flag, name, value});
  }
  return arguments;
}

absl::StatusOr<std::unique_ptr<MpiSession>> MpiSession::Start(Options options) {
  std::unique_ptr<MpiSession> session(new MpiSession(std::move(options)));
  const Cluster& cluster = session->options_.cluster;
  if (cluster.nnodes == 1) {
    RETURN_IF_ERROR(session->StartAlone());
    return session;
  }
  const LaunchEnvironment place{.rank = cluster.node_rank,
                                .size = cluster.nnodes,
                                .node_rank = cluster.node_rank,
                                .job_id = "launchers of MPI/" + cluster.job_id,
                                .master_addr = cluster.master_addr,
                                .master_port = cluster.master_port,
                                .restarts = session->options_.restarts};
  constexpr char kContext[] = "while the nodes met to start MPI, as one rank each: ";
  const absl::StatusOr<std::unique_ptr<Job>> launchers = Job::Join(place, session->options_.job_options);
  RETURN_IF_ERROR(Prefixed(launchers.status(), kContext));
  const absl::Status started = session->StartAcrossNodes(**launchers);
  RETURN_IF_ERROR(Prefixed(started.ok() ? (*launchers)->Leave() : (*launchers)->Fail(started), kContext));
  return session;
}

MpiSession::~MpiSession() {
  leash_.writer.Close();
  if (runtime_ && !runtime_->WaitFor(0.5)) {
    runtime_->Signal(SIGHUP);
    runtime_->WaitFor(1);
  }
  if (variables_.empty()) return;
  // It removes its files only if it ends by itself, which it doesn't while it waits for a node that is lost.
  const fs::path files = variables_[0]["PMIX_SERVER_TMPDIR"];
  std::error_code ignored;
  if (files.extension() == absl::StrCat(".", runtime_->pid())) fs::remove_all(files, ignored);
  if (files.parent_path().filename().string().starts_with(kFolderPrefix)) fs::remove(files.parent_path(), ignored);
}

absl::Status MpiSession::Prepare() {
  const bool alone = options_.cluster.nnodes == 1;
  if (Sibling(options_.mpirun, alone ? "ompi_info" : "prted").empty()) {
    return Invalid("Lockstep can start MPI ", alone ? "only with Open MPI" : "across nodes only with Open MPI 5",
                   ", and ", options_.mpirun, " is not that.\nPut `", options_.mpirun, " -n ",
                   options_.processes * options_.cluster.nnodes, alone ? "" : " --host HOSTS", "` before the command",
                   alone ? "" : " and leave out --nnodes", ", or use --comm=gloo.");
  }
  log_ = Descriptor(memfd_create("mpirun", MFD_CLOEXEC));
  ASSIGN_OR_RETURN(reports_, Pipe::Open());
  ASSIGN_OR_RETURN(leash_, Pipe::Open());
  return absl::OkStatus();
}

absl::Status MpiSession::StartAlone() {
  RETURN_IF_ERROR(Prepare());
  preload_ = Descriptor(memfd_create("bind_to_loopback", MFD_CLOEXEC));
  RETURN_IF_ERROR(
      AppendToFile(PathOf(preload_), {reinterpret_cast<const char*>(kBindToLoopback), sizeof(kBindToLoopback)}));
  RETURN_IF_ERROR(StartMpirun({}));
  return AdoptStandIns();
}

absl::Status MpiSession::StartAcrossNodes(Job& launchers) {
  RETURN_IF_ERROR(launchers.Agree(Prepare()));
  RETURN_IF_ERROR(launchers.RequireSame({{"--nproc-per-node", absl::StrCat(options_.processes)}}));
  std::vector<std::string> flags = InterfaceFlags(launchers);
  std::vector<std::string> commands;
  if (launchers.rank() == 0) {
    ASSIGN_OR_RETURN(const Pipe from_agent, Pipe::Open());
    const Descriptor agent(memfd_create("agent", MFD_CLOEXEC));
    RETURN_IF_ERROR(AppendToFile(PathOf(agent), absl::StrCat("printf '%s\\n' \"$*\" >", PathOf(from_agent.writer))));
    flags.insert(flags.end(), {"--prtemca", "plm", "ssh", "--prtemca", "plm_ssh_no_tree_spawn", "1", "--prtemca",
                               "plm_ssh_agent", "/bin/sh " + PathOf(agent)});
    RETURN_IF_ERROR(StartMpirun(flags));
    ASSIGN_OR_RETURN(commands, ReadLines(from_agent, launchers.size() - 1));
  }
  ASSIGN_OR_RETURN(const std::string all, launchers.Broadcast(absl::StrJoin(commands, "\n")));
  for (const std::string_view command : absl::StrSplit(all, '\n')) {
    if (!command.starts_with(NodeName(launchers.rank()) + " ")) continue;
    std::vector<std::string> argv = DaemonArguments(command);
    argv.insert(argv.begin(), {Sibling(options_.mpirun, "prted"), "--allow-run-as-root", "--leave-session-attached"});
    argv.insert(argv.end(), flags.begin(), flags.end());
    RETURN_IF_ERROR(StartRuntime(argv));
  }
  if (!runtime_) return absl::UnavailableError("mpirun started no daemon for this node.\nUse --comm=gloo.");
  return AdoptStandIns();
}

absl::Status MpiSession::StartMpirun(const std::vector<std::string>& extra_flags) {
  std::vector<std::string> hosts;
  for (int node = 0; node < options_.cluster.nnodes; ++node) {
    hosts.push_back(absl::StrCat(NodeName(node), ":", options_.processes));
  }
  std::vector<std::string> argv = {options_.mpirun, "--allow-run-as-root", "--bind-to", "none", "--map-by", "slot"};
  argv.insert(argv.end(), extra_flags.begin(), extra_flags.end());
  argv.insert(argv.end(), {"--host", absl::StrJoin(hosts, ","), "-n", absl::StrCat(options_.processes * hosts.size())});
  // Each node's daemon has its own value of the variable.
  argv.insert(argv.end(), {"--wdir", "/", "/bin/sh", "-c", "eval \"$LOCKSTEP_STAND_IN\""});
  return StartRuntime(argv);
}

absl::Status MpiSession::StartRuntime(const std::vector<std::string>& argv) {
  Variables variables = RuntimeVariables(options_.mpirun);
  // A scheduler signals every process of a job, and MPI must stay up until the workers have written their checkpoint.
  variables["LOCKSTEP_STAND_IN"] =
      absl::StrCat("trap '' ", absl::StrJoin(kStopSignals, " "), "; exec <", PathOf(leash_.reader), "; echo $$ >",
                   PathOf(reports_.writer), "; read line; exit 0");
  if (preload_.valid()) variables["LD_PRELOAD"] = absl::StrCat(variables["LD_PRELOAD"], " ", PathOf(preload_));
  if (options_.cluster.nnodes == 1 && !variables.contains(kFolderVariable)) {
    // Its files are named after a process id too, and containers may share TMPDIR.
    std::error_code ignored;
    std::string folder = fs::temp_directory_path(ignored) / absl::StrCat(kFolderPrefix, "XXXXXX");
    if (mkdtemp(folder.data()) != nullptr) variables[kFolderVariable] = folder;
  }
  ASSIGN_OR_RETURN(Process runtime,
                   Process::Start({.program = argv[0],
                                   .argv = argv,
                                   .variables = variables,
                                   .log = log_.get(),
                                   .signal_if_orphaned = SIGHUP,
                                   .blocked_signals = {std::begin(kStopSignals), std::end(kStopSignals)}}));
  runtime_.emplace(std::move(runtime));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> MpiSession::ReadLines(const Pipe& pipe, int count) {
  const auto deadline = std::chrono::steady_clock::now() + options_.job_options.timeout + std::chrono::seconds(5);
  std::string text;
  while (std::ranges::count(text, '\n') < count) {
    if (pollfd interest{.fd = pipe.reader.get(), .events = POLLIN}; poll(&interest, 1, 50) > 0) {
      char chunk[4096];
      text.append(chunk, std::max<ssize_t>(0, read(pipe.reader.get(), chunk, sizeof(chunk))));
    } else if (!runtime_->Running() || std::chrono::steady_clock::now() > deadline) {
      const std::string said(absl::StripAsciiWhitespace(ReadFile(PathOf(log_)).value_or("")));
      return absl::UnavailableError(absl::StrCat(
          options_.mpirun, runtime_->Running() ? " didn't start in time." : " failed to start.",
          "\nCheck the OMPI_ and PRTE_ variables, TMPDIR and any firewall between nodes, or use --comm=gloo.",
          said.empty() ? "" : " It said:\n", said));
    }
  }
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

absl::Status MpiSession::AdoptStandIns() {
  ASSIGN_OR_RETURN(const std::vector<std::string> pids, ReadLines(reports_, options_.processes));
  variables_.resize(options_.processes);
  const int first = options_.cluster.node_rank * options_.processes;
  for (const std::string& pid : pids) {
    ASSIGN_OR_RETURN(Variables variables, InitialVariables(std::stoi(pid)));
    if (preload_.valid() && !variables.contains(kOnLoopbackVariable)) {
      return Invalid(
          "this system does not let Lockstep keep mpirun's ports on loopback, so other hosts could reach them.\n",
          "Use --comm=gloo.");
    }
    int rank = -1;
    if (!absl::SimpleAtoi(variables["OMPI_COMM_WORLD_RANK"], &rank) || rank < first ||
        rank >= first + options_.processes) {
      return Invalid("mpirun placed rank ", rank, " on node ", options_.cluster.node_rank,
                     ".\nGive every node its own host name, or use --comm=gloo.");
    }
    if (options_.processes > AllowedCores()) variables.emplace("OMPI_MCA_mpi_yield_when_idle", "1");
    // Over TCP, Open MPI answers a dead peer by exiting without a word. The delay lets the watchdog name the rank.
    if (options_.cluster.nnodes > 1) variables.emplace("OMPI_MCA_opal_abort_delay", "6");
    variables_[rank - first] = ThoseOfMpi(std::move(variables));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::comm
