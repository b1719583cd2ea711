#include "comm/membership/worker_group.h"

#include <csignal>

#include "base/testing.h"
#include "comm/membership/restart_policy.h"

namespace lockstep::comm {
namespace {

using Action = WorkerGroup::Action;
using Decision = RestartPolicy::Decision;
using Event = Report::Event;
using testing::ElementsAre;

constexpr WorkerGroup::Exit kKilled;

// A node whose two workers have been admitted.
struct Node {
  Node(Elasticity elasticity, bool leads, int restarts)
      : resources{{0, 1}, restarts}, group({elasticity, leads, /*one_host=*/false, /*timeout=*/60}, resources) {
    for (int local_rank = 0; local_rank < 2; ++local_rank) {
      group.OnStart(local_rank, leads && local_rank == 0 ? WorkerGroup::Role::kLeader : WorkerGroup::Role::kFounder, 0);
      group.OnReport({.address = "10.0.0.1", .local_rank = local_rank});
    }
  }
  bool Fail(int local_rank, absl::StatusCode code) { return group.OnReport({Event::kFailed, "", code, local_rank}); }

  Resources resources;
  WorkerGroup group;
};

TEST(WorkerGroup, AFixedLaunchReplacesNobody) {
  Node node(Elasticity::kNone, /*leads=*/true, /*restarts=*/1);
  EXPECT_EQ(node.group.OnExit(1, kKilled, 1), Action::kCount);
  EXPECT_THAT(node.resources.local_ranks, ElementsAre(0, 1));
  EXPECT_FALSE(node.group.Conclude(1).outage);
  EXPECT_THAT(node.group.OnTick(1), ElementsAre());
  EXPECT_THAT(node.group.OnTick(1000), ElementsAre());
}

TEST(WorkerGroup, ReplacesACrashedWorkerWhileItHasRestarts) {
  Node node(Elasticity::kLive, /*leads=*/true, /*restarts=*/1);
  EXPECT_EQ(node.group.OnExit(1, kKilled, 1), Action::kReplace);
  node.group.OnStart(1, WorkerGroup::Role::kNewcomer, 1);
  EXPECT_EQ(node.group.OnExit(1, kKilled, 2), Action::kForget);
  EXPECT_THAT(node.resources.local_ranks, ElementsAre(0));
}

TEST(WorkerGroup, OneThatIsKilledWhileItLeavesDoesNotBarARestart) {
  Node node(Elasticity::kLive, /*leads=*/true, /*restarts=*/0);
  node.group.OnReport({.event = Event::kWithdrew, .local_rank = 1});
  EXPECT_EQ(node.group.OnExit(1, kKilled, 1), Action::kForget);
  EXPECT_EQ(node.group.OnExit(0, kKilled, 2), Action::kCount);
  const RestartPolicy::Node leader = {.elasticity = Elasticity::kLive, .processes = 2, .leads = true};
  EXPECT_EQ(RestartPolicy().After(node.group.Conclude(1), leader, node.resources), Decision::kRestart);
}

TEST(WorkerGroup, ADroppedWorkerRejoinsForFree) {
  Node node(Elasticity::kLive, /*leads=*/true, /*restarts=*/0);
  EXPECT_FALSE(node.Fail(1, absl::StatusCode::kCancelled));
  EXPECT_EQ(node.group.OnExit(1, {1}, 1), Action::kRejoin);
}

TEST(WorkerGroup, NobodyRejoinsAfterAStopSignal) {
  Node node(Elasticity::kLive, /*leads=*/false, /*restarts=*/5);
  node.group.OnStopSignal();
  EXPECT_EQ(node.group.OnExit(1, {128 + SIGTERM, SIGTERM}, 1), Action::kForget);
}

TEST(WorkerGroup, TheLossOfRankZeroIsAnOutage) {
  Node node(Elasticity::kLive, /*leads=*/true, /*restarts=*/0);
  EXPECT_TRUE(node.Fail(1, absl::StatusCode::kUnavailable));
  EXPECT_EQ(node.group.OnExit(0, kKilled, 1), Action::kCount);
  EXPECT_TRUE(node.group.Conclude(1).outage);
}

TEST(WorkerGroup, ADivergedRunWouldRecur) {
  Node node(Elasticity::kLive, /*leads=*/true, /*restarts=*/3);
  node.Fail(0, absl::StatusCode::kOutOfRange);
  node.group.OnExit(0, {1}, 1);
  EXPECT_EQ(RestartPolicy().After(node.group.Conclude(1), {Elasticity::kLive, 2, false, true}, node.resources),
            Decision::kEnd);
}

TEST(WorkerGroup, KillsAWorkerThatStaysFrozenAfterTheJob) {
  Node node(Elasticity::kLive, /*leads=*/true, /*restarts=*/0);
  node.group.OnExit(0, {0}, 1);
  EXPECT_THAT(node.group.OnTick(1), ElementsAre());
  EXPECT_THAT(node.group.OnTick(62), ElementsAre(1));
}

TEST(RestartPolicy, GivesUpAfterThreeOutagesWithoutACheckpoint) {
  RestartPolicy policy;
  Resources resources{{0}};
  const auto after = [&](bool saved) {
    return policy.After({.outage = true, .saved = saved}, {.elasticity = Elasticity::kLive, .leads = true}, resources);
  };
  for (const bool saved : {false, false, false, true, false, false}) EXPECT_EQ(after(saved), Decision::kRestart);
  EXPECT_EQ(after(false), Decision::kGiveUp);
}

TEST(RestartPolicy, AFixedLaunchSpendsItsRestartsButNotOnBadInput) {
  Resources resources{{0, 1}, 1};
  EXPECT_EQ(RestartPolicy().After({.status = kExitDoNotRestart}, {}, resources), Decision::kEnd);
  EXPECT_EQ(RestartPolicy().After({}, {}, resources), Decision::kRestart);
  EXPECT_EQ(RestartPolicy().After({}, {}, resources), Decision::kEnd);
}

TEST(RestartPolicy, MpiGetsAllOfANodesProcessesBack) {
  Resources resources{{1}};
  EXPECT_EQ(RestartPolicy().After({.outage = true}, {Elasticity::kRestart, 3, /*has_peers=*/true}, resources),
            Decision::kRestart);
  EXPECT_THAT(resources.local_ranks, ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace lockstep::comm
