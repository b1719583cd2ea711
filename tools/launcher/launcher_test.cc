#include <sys/prctl.h>
#include <sys/wait.h>

#include <string>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/testing.h"
#include "tools/launcher/cluster_flags.h"
#include "tools/launcher/mpi_session.h"
#include "tools/launcher/pinning.h"
#include "tools/launcher/process.h"

namespace lockstep::tools {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// test_worker, started as a user starts `lockstep train`.
class Scene {
 public:
  explicit Scene(const std::string& words) : output_(Pipe::Open().value()) {
    const std::string program = "tools/launcher/test_worker";
    const std::vector<std::string> argv = absl::StrSplit(program + " " + words, ' ');
    launcher_.emplace(Process::Start({program, argv, comm::ProcessVariables(), output_.writer.get()}).value());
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

  Process& launcher() { return *launcher_; }

 private:
  Pipe output_;
  std::optional<Process> launcher_;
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
      DaemonArguments("node1 PRTE_PREFIX=/x;export PRTE_PREFIX;/x/bin/prted --daemonize --prtemca ess_base_vpid "
                      "1 --prtemca prte_if_include \"eth0\" --prtemca prte_hnp_uri \"a@0.0;tcp://10.0.0.1:5\""),
      ElementsAre("--prtemca", "ess_base_vpid", "1", "--prtemca", "prte_hnp_uri", "a@0.0;tcp://10.0.0.1:5"));
}

TEST(PinningWarning, GivesTheLaunchersOwnFlag) {
  EXPECT_EQ(PinningWarning(comm::Launcher::kSrun, 4, 4), std::nullopt);
  EXPECT_THAT(PinningWarning(comm::Launcher::kSrun, 4, 1).value(), HasSubstr("--cpus-per-task=4"));
  EXPECT_THAT(PinningWarning(comm::Launcher::kMpirun, 4, 2).value(), HasSubstr("--bind-to none"));
}

}  // namespace
}  // namespace lockstep::tools
