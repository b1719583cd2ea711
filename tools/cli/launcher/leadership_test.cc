#include "comm/agent/leadership.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/files.h"
#include "base/testing.h"
#include "tools/cli/launcher/shared_folder.h"
#include "trainers/record/run_folder.h"

namespace lockstep::tools {
namespace {

comm::LaunchPlan Node(const std::filesystem::path& folder, int rank) {
  return {.cluster = {.nnodes = 3, .node_rank = rank, .elastic = true, .min_nodes = 1},
          .job_options = {.timeout = std::chrono::seconds(8), .marks = {"an experiment"}},
          .folder = SharedFolderOf(folder)};
}

TEST(Leadership, StaysWithALeaderThatRenewsItsLease) {
  const std::filesystem::path folder = ScratchFolder() / "renewed";
  const comm::LaunchPlan first = Node(folder, 0), second = Node(folder, 1);
  const comm::Leadership leader(first);
  comm::Leadership follower(second);
  follower.AwaitRenewal();
  EXPECT_FALSE(follower.Refresh("second"));
  EXPECT_TRUE(leader.leads());
  EXPECT_FALSE(comm::Leadership(first).leads());
}

// A frozen process keeps its locks, as a dead node does on NFS version 3. It then comes back, as one that was cut off
// does on version 4.
TEST(Leadership, PassesOnFromANodeThatKeepsItsLocksAndFencesThatOut) {
  const std::filesystem::path folder = ScratchFolder() / "frozen";
  const comm::LaunchPlan first = Node(folder, 0), second = Node(folder, 1), third = Node(folder, 2);
  comm::Leadership follower(second), other(third);
  const pid_t child = fork();
  if (child == 0) {
    comm::Leadership leader(first);
    const auto writer = trainers::RunFolder::Create(folder, "").value();
    if (!writer->Begin({}, {.status = "running"}, {}).ok()) _exit(1);
    raise(SIGSTOP);
    const bool is_fenced_out = absl::IsFailedPrecondition(writer->WriteSummary({.status = "failed"}));
    _exit(is_fenced_out && leader.Refresh("first") && !leader.leads() && leader.master_addr() == "second" ? 0 : 1);
  }
  int status = 0;
  waitpid(child, &status, WUNTRACED);
  follower.AwaitRenewal();
  EXPECT_TRUE(follower.Refresh("second") && follower.leads());
  EXPECT_TRUE(other.Refresh("third") && !other.leads());
  const auto successor = trainers::RunFolder::Open(folder);
  EXPECT_OK(successor.status());
  kill(child, SIGCONT);
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(trainers::ReadSummary(folder)->status, "running");
}

TEST(Leadership, TellsALateNodeOfTheEndUnlessItAsksForMore) {
  const std::filesystem::path folder = ScratchFolder() / "ended";
  comm::LaunchPlan first = Node(folder, 0), late = Node(folder, 1);
  comm::Leadership(first).End(0);
  EXPECT_EQ(comm::Leadership(late).final_status(), 0);
  late.job_options.marks = {"more epochs"};
  EXPECT_EQ(comm::Leadership(late).final_status(), std::nullopt);
}

}  // namespace
}  // namespace lockstep::tools
