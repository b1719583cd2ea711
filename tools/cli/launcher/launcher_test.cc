#include <sys/prctl.h>
#include <sys/wait.h>

#include <set>
#include <string>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/testing.h"
#include "comm/agent/mpi_session.h"
#include "comm/agent/pinning.h"
#include "comm/agent/process.h"
#include "comm/wire/network.h"
#include "tools/cli/launcher/cluster_flags.h"
#include "tools/cli/launcher/launch_id.h"

namespace lockstep::tools {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kWorker[] = "tools/cli/launcher/test_worker";

// test_worker, started as a user starts `lockstep train`.
class Scene {
 public:
  explicit Scene(const std::string& words, comm::Variables variables = {})
      : Scene(absl::StrSplit(absl::StrCat(kWorker, " ", words), ' '), std::move(variables),
              comm::Pipe::Open().value()) {}

  Scene(const std::vector<std::string>& argv, comm::Variables variables, comm::Pipe output)
      : output_(std::move(output)) {
    variables.merge(comm::ProcessVariables());
    launcher_.emplace(comm::Process::Start({argv[0], argv, variables, output_.writer.get()}).value());
    output_.writer.Close();
  }

  // Reads until `text` comes, or until the launcher and all workers are gone. Returns all output so far.
  const std::string& Read(const char* text = nullptr) {
    char chunk[4096];
    while (text == nullptr || !absl::StrContains(text_, text)) {
      const ssize_t count = read(output_.reader.get(), chunk, sizeof(chunk));
      if (count <= 0) break;
      text_.append(chunk, count);
    }
    return text_;
  }

  std::optional<int> Status() {
    Read();
    launcher_->WaitFor(30);
    return launcher_->exit_status();
  }

  comm::Process& launcher() { return *launcher_; }

 private:
  comm::Pipe output_;
  std::optional<comm::Process> launcher_;
  std::string text_;
};

int Occurrences(const std::string& text, const char* word) {
  return std::ssize(std::vector<std::string>(absl::StrSplit(text, word))) - 1;
}

TEST(Launcher, NamesAKilledWorkerOnceAndRestarts) {
  Scene scene("die max-restarts=1 nproc-per-node=3");
  EXPECT_EQ(scene.Status(), 0);
  EXPECT_EQ(Occurrences(scene.Read(), "error: rank 2 on "), 1) << scene.Read();
  EXPECT_EQ(Occurrences(scene.Read(), "sum 6 over lo"), 2);
}

TEST(Launcher, NamesAFrozenWorkerAndThePendingCollective) {
  Scene scene("freeze timeout=4");
  EXPECT_EQ(scene.Status(), 1);
  EXPECT_THAT(scene.Read(), AllOf(HasSubstr("no word from rank 1 on "), HasSubstr("in all-reduce #2 (x, 8 bytes)")));
}

TEST(Launcher, EndsWorkersThatAreAllSuspended) {
  Scene scene("freeze-all comm=gloo timeout=4");
  EXPECT_EQ(scene.Status(), 1);
  EXPECT_THAT(scene.Read(), HasSubstr("all other workers of this node have been suspended"));
}

TEST(Launcher, NamesRankZeroWhenItIsSuspendedAtTheStart) {
  Scene scene("freeze-early comm=gloo timeout=2");
  EXPECT_EQ(scene.Status(), 1);
  EXPECT_THAT(scene.Read(), AllOf(HasSubstr("error: "), HasSubstr("rank 0 on "), HasSubstr("suspended")));
}

TEST(Launcher, LeavesAProgramTimeToSave) {
  Scene scene("save comm=gloo");
  EXPECT_EQ(scene.Status(), 1);
  EXPECT_THAT(scene.Read(), HasSubstr("saved"));
}

// As a scheduler does it: to every process of the job, MPI's own included.
void SignalWithDescendants(const std::string& pid, int number) {
  const std::string children = ReadFile(absl::StrCat("/proc/", pid, "/task/", pid, "/children")).value();
  for (const std::string_view child : absl::StrSplit(children, ' ', absl::SkipEmpty())) {
    SignalWithDescendants(std::string(child), number);
  }
  kill(std::stoi(pid), number);
}

TEST(Launcher, StopsCleanlyWhenTheWholeJobIsSignalled) {
  for (const int number : {SIGTERM, SIGUSR1, SIGUSR2}) {
    Scene scene("stop max-restarts=1");
    scene.Read("sum 3");
    SignalWithDescendants(absl::StrCat(scene.launcher().pid()), number);
    EXPECT_EQ(scene.Status(), 128 + number);
    EXPECT_EQ(scene.Read(), "sum 3 over lo, terminal 0\n");
  }
}

// The flags of one of two nodes that meet on loopback.
std::string Node(int node_rank) {
  static const int port = comm::OwnPort(comm::ListenTcp("127.0.0.1", 0).value());
  return absl::StrCat(" nnodes=2 nproc-per-node=1 master-addr=127.0.0.1 master-port=", port, " node-rank=", node_rank);
}

TEST(Launcher, TellsOtherNodesOfAWorkerThatDiesBeforeTheRendezvous) {
  Scene first("die-early comm=gloo timeout=3600 max-restarts=1" + Node(0));
  Scene second("die-early comm=gloo timeout=3600 max-restarts=1" + Node(1));
  EXPECT_EQ(first.Status(), 0);
  EXPECT_EQ(second.Status(), 0);
  EXPECT_THAT(first.Read(), AllOf(HasSubstr("error: rank 1 on "), HasSubstr("sum 3")));
}

TEST(Launcher, GivesMpiNoDaemonWithoutTheSecret) {
  Scene first("sum comm=mpi" + Node(0), {{"LOCKSTEP_SECRET", "the secret of this test"}});
  Scene stranger("sum comm=mpi" + Node(1), {{"LOCKSTEP_SECRET", "the secret of another"}});
  EXPECT_EQ(stranger.Status(), 2);
  EXPECT_THAT(stranger.Read(), HasSubstr("has another secret"));
  EXPECT_THAT(first.Read("\n"), HasSubstr("turned away"));
  const pid_t pid = first.launcher().pid();
  EXPECT_EQ(ReadFile(absl::StrCat("/proc/", pid, "/task/", pid, "/children")).value(), "");
}

TEST(Launcher, AdmitsOnlyANodeWithTheUsersOwnSecret) {
  const std::filesystem::path home = ScratchFolder() / "first", other = ScratchFolder() / "second";
  for (const auto& folder : {home, other}) ASSERT_OK(MakeFolders(folder));
  const auto start = [](int node, const std::filesystem::path& folder) {
    return Scene(absl::StrSplit(absl::StrCat("env -u LOCKSTEP_SECRET ", kWorker, " sum comm=gloo", Node(node)), ' '),
                 {{"HOME", folder}}, comm::Pipe::Open().value());
  };
  Scene first = start(0, home), stranger = start(1, other);
  EXPECT_EQ(stranger.Status(), 2);
  EXPECT_THAT(stranger.Read(), HasSubstr("scp -p 127.0.0.1:.lockstep-secret ~/"));
  std::filesystem::copy(home / ".lockstep-secret", other, std::filesystem::copy_options::overwrite_existing);
  EXPECT_EQ(start(1, other).Status(), 0);
  EXPECT_EQ(first.Status(), 0);
}

// The addresses, as /proc/net spells them, at which a process or its descendants listen.
std::set<std::string> ListeningAddresses(const std::string& pid) {
  std::set<std::string> sockets, addresses;
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator("/proc/" + pid + "/fd", ignored))
    sockets.insert(std::filesystem::read_symlink(file, ignored));
  const std::string tables = ReadFile("/proc/net/tcp").value() + ReadFile("/proc/net/tcp6").value_or("");
  for (const std::string_view line : absl::StrSplit(tables, '\n', absl::SkipEmpty())) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (fields[3] == "0A" && sockets.contains("socket:[" + fields[9] + "]"))
      addresses.insert(fields[1].substr(0, fields[1].find(':')));
  }
  const std::string children = ReadFile(absl::StrCat("/proc/", pid, "/task/", pid, "/children")).value_or("");
  for (const std::string_view child : absl::StrSplit(children, ' ', absl::SkipEmpty()))
    addresses.merge(ListeningAddresses(std::string(child)));
  return addresses;
}

TEST(Launcher, NeverHasAPortForOtherHostsUnderMpiOnOneHost) {
  Scene scene("sum comm=mpi");
  std::set<std::string> addresses;
  while (scene.launcher().Running()) addresses.merge(ListeningAddresses(absl::StrCat(scene.launcher().pid())));
  EXPECT_EQ(scene.Status(), 0) << scene.Read();
  addresses.erase("00000000000000000000000001000000");
  EXPECT_THAT(addresses, ElementsAre("0100007F"));
}

TEST(Launcher, StartsAPodsWorkersUnderKubeflow) {
  const std::string port = absl::StrCat(comm::OwnPort(comm::ListenTcp("127.0.0.1", 0).value()));
  const auto pod = [&](const char* rank) -> comm::Variables {
    return {{"PET_NNODES", "2"}, {"PET_NPROC_PER_NODE", "2"},  {"PET_NODE_RANK", rank}, {"RANK", rank},
            {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", port}};
  };
  Scene master("sum comm=gloo", pod("0")), worker("sum comm=gloo", pod("1"));
  EXPECT_EQ(master.Status(), 0) << master.Read();
  EXPECT_EQ(worker.Status(), 0);
  EXPECT_THAT(master.Read(), HasSubstr("sum 10"));
}

TEST(Launcher, StartsAWorkerForEachGpuUnderKubeflowsAuto) {
  const std::string port = absl::StrCat(comm::OwnPort(comm::ListenTcp("127.0.0.1", 0).value()));
  const auto pod = [&](const char* rank) -> comm::Variables {
    return {{"PET_NNODES", "2"},
            {"PET_NPROC_PER_NODE", "auto"},
            {"PET_NODE_RANK", rank},
            {"RANK", rank},
            {"WORLD_SIZE", "2"},
            {"MASTER_ADDR", "127.0.0.1"},
            {"MASTER_PORT", port},
            {"LD_LIBRARY_PATH", "trainers/device/fake_driver"},
            {"FAKE_DRIVER", "12090 0 2 70"}};
  };
  Scene master("sum comm=gloo", pod("0")), worker("sum comm=gloo", pod("1"));
  EXPECT_EQ(master.Status(), 0) << master.Read();
  EXPECT_EQ(worker.Status(), 0);
  EXPECT_THAT(master.Read(), HasSubstr("sum 10"));
}

TEST(Workers, MeetThroughAShellScriptUnderMpichsLauncher) {
  // The outer shell stands for the launcher, and each inner one for a script that doesn't exec.
  const std::string script =
      absl::StrCat("for rank in 0 1; do PMI_RANK=$rank PMI_SIZE=2 MPI_LOCALRANKID=$rank MPI_LOCALNRANKS=2 sh -c '",
                   kWorker, " sum comm=gloo timeout=30; true' & done; wait");
  EXPECT_THAT(Scene({"sh", "-c", script}, {}, comm::Pipe::Open().value()).Read(), HasSubstr("sum 3"));
}

TEST(BatchJobId, OutlastsARequeueButNamesNoInteractiveJob) {
  const comm::Variables first = {{"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", "0"}, {"ENVIRONMENT", "BATCH"}};
  const comm::Variables second = {
      {"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", "1"}, {"ENVIRONMENT", "BATCH"}, {"SLURM_RESTART_COUNT", "1"}};
  EXPECT_EQ(BatchJobId(first).value(), BatchJobId(second).value());
  EXPECT_FALSE(WasRequeued(first));
  EXPECT_TRUE(WasRequeued(second));
  EXPECT_EQ(BatchJobId({{"SLURM_JOB_ID", "7"}}), std::nullopt);
}

TEST(Launcher, SurvivorsNameRankZero) {
  Scene scene("die-first");
  EXPECT_EQ(scene.Status(), 1);
  EXPECT_THAT(scene.Read(), HasSubstr("error: rank 0 on "));
}

TEST(Launcher, DoesNotRestartAfterBadInput) {
  Scene scene("refuse max-restarts=3");
  EXPECT_EQ(scene.Status(), 2);
  EXPECT_EQ(Occurrences(scene.Read(), "bad input."), 1);
}

TEST(Launcher, OutlastsASuspensionAndPassesOnASignal) {
  Scene scene("stop max-restarts=3 timeout=3");
  scene.Read("sum 3");
  kill(-scene.launcher().pid(), SIGSTOP);
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  kill(-scene.launcher().pid(), SIGCONT);
  scene.launcher().Signal(SIGTERM);
  EXPECT_EQ(scene.Status(), 128 + SIGTERM);
  EXPECT_EQ(scene.Read(), "sum 3 over lo, terminal 0\n");
}

TEST(Launcher, KillsOnASecondInterrupt) {
  Scene scene("run");
  scene.Read("sum 3");
  do scene.launcher().Signal(SIGINT);
  while (!scene.launcher().WaitFor(0.4));
  // A further one may catch the launcher as it exits, which a shell reports with the same status.
  const std::optional<int> status = scene.Status();
  EXPECT_EQ(status.value_or(128 + scene.launcher().fatal_signal().value_or(0)), 128 + SIGINT);
  EXPECT_THAT(scene.Read(), HasSubstr("killing the workers"));
}

TEST(Launcher, LeavesNoOrphanWhenKilled) {
  // Orphans become this process's children, so waiting for all of them ends only if none is left.
  ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  Scene scene("run");
  scene.Read("sum 3");
  scene.launcher().Signal(SIGKILL);
  ASSERT_TRUE(scene.launcher().WaitFor(30));
  int orphans = 0;
  while (wait(nullptr) > 0) ++orphans;
  EXPECT_GE(orphans, 3);  // Two workers and mpirun.
}

TEST(ClusterFlags, NameWhatIsWrong) {
  EXPECT_THAT(ParseCluster({.flags = {{"nnodes", {"1:4"}}}}), FailsWith("--nnodes is '1:4'"));
  EXPECT_THAT(ParseCluster({.flags = {{"nnodes", {"2"}}}}), FailsWith("--master-addr"));
  EXPECT_THAT(ParseCluster({.flags = {{"node-rank", {"1"}}}}), FailsWith("--node-rank is 1, but --nnodes is 1"));
  EXPECT_THAT(ParseCluster({.flags = {{"master-port", {"70000"}}}}), FailsWith("to 65535"));
}

TEST(WorkerEnvironment, AnOuterLauncherMayStartOneLauncherANode) {
  const comm::Variables two_ranks = {{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}};
  EXPECT_TRUE(WorkerEnvironment({}, two_ranks).value().has_value());
  EXPECT_FALSE(WorkerEnvironment({.nnodes = 2}, two_ranks).value().has_value());
  EXPECT_THAT(WorkerEnvironment({.nproc_per_node = 4}, two_ranks), FailsWith("mpirun has started 2 processes"));
  EXPECT_THAT(WorkerEnvironment({.max_restarts = 1}, two_ranks), FailsWith("can't restart"));
}

TEST(DaemonArguments, KeepOnlyParameters) {
  EXPECT_THAT(
      comm::DaemonArguments("node1 PRTE_PREFIX=/x;export PRTE_PREFIX;/x/bin/prted --daemonize --prtemca ess_base_vpid "
                            "1 --prtemca prte_if_include \"eth0\" --prtemca prte_hnp_uri \"a@0.0;tcp://10.0.0.1:5\""),
      ElementsAre("--prtemca", "ess_base_vpid", "1", "--prtemca", "prte_hnp_uri", "a@0.0;tcp://10.0.0.1:5"));
}

TEST(PinningWarning, GivesTheLaunchersOwnFlag) {
  EXPECT_EQ(comm::PinningWarning(comm::Launcher::kSrun, 4, 4), std::nullopt);
  EXPECT_THAT(comm::PinningWarning(comm::Launcher::kSrun, 4, 1).value(), HasSubstr("--cpus-per-task=4"));
  EXPECT_THAT(comm::PinningWarning(comm::Launcher::kMpirun, 4, 2).value(), HasSubstr("--bind-to none"));
}

}  // namespace
}  // namespace lockstep::tools
