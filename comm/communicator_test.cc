#include "comm/communicator.h"

#include <sys/socket.h>

#include <atomic>
#include <latch>
#include <thread>
#include <vector>

#include "base/testing.h"
#include "comm/abi/lockstep_comm.h"
#include "comm/membership/diagnosis.h"
#include "comm/testing/ranks.h"
#include "comm/testing/test_plugin.h"
#include "comm/wire/network.h"

namespace lockstep::comm {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;

Buffer Of(std::vector<int32_t>& values) { return {values.data(), values.size(), DataType::kInt32}; }

absl::Status RunEveryCollective(Job& /*job*/, Communicator& communicator) {
  const int rank = communicator.rank();
  std::vector<int32_t> sum = {rank, 10};
  std::vector<int32_t> chosen = {rank};
  std::vector<int32_t> own = {rank * rank};
  std::vector<int32_t> all(3);
  RETURN_IF_ERROR(communicator.AllReduce(Of(sum)));
  RETURN_IF_ERROR(communicator.Broadcast(Of(chosen), 2));
  RETURN_IF_ERROR(communicator.AllGather(Of(own), Of(all)));
  RETURN_IF_ERROR(communicator.Barrier());
  EXPECT_THAT(sum, ElementsAre(3, 30));
  EXPECT_THAT(chosen, ElementsAre(2));
  EXPECT_THAT(all, ElementsAre(0, 1, 4));

  // Rank r gets element r of ranks 2 and 1, in that order, and nothing of rank 0.
  std::vector<int32_t> out = {10 * rank, 10 * rank + 1, 10 * rank + 2};
  std::vector<int32_t> in(2);
  const size_t count = rank == 0 ? 0 : 1;
  const Slice to[] = {{0, count}, {1, count}, {2, count}};
  const Slice from[] = {{0, 0}, {1, 1}, {0, 1}};
  RETURN_IF_ERROR(communicator.AllToAll(Of(out), to, Of(in), from));
  EXPECT_THAT(in, ElementsAre(20 + rank, 10 + rank));
  return absl::OkStatus();
}

TEST(Communicator, RunsEveryCollective) {
  EXPECT_THAT(RunRanks(3, RunEveryCollective), Each(absl::OkStatus()));
  EXPECT_THAT(RunRanks(3, RunEveryCollective, TestMemory::kCuda), Each(absl::OkStatus()));
}

TEST(Communicator, EnqueuesWithoutWaitingAndTakesCallsFromAnyThread) {
  std::latch first_has_started(1);
  const auto results = RunRanks(
      2,
      [&](Job& job, Communicator& communicator) -> absl::Status {
        std::vector<int32_t> early = {job.rank() + 1};
        std::vector<int32_t> late = {job.rank() + 1};
        if (job.rank() == 1) first_has_started.wait();
        RETURN_IF_ERROR(communicator.AllReduce(Of(early)));
        RETURN_IF_ERROR(communicator.AllReduce(Of(late), ReduceOp::kMax));
        if (job.rank() == 0) first_has_started.count_down();
        std::thread([&] { EXPECT_OK(communicator.Drain()); }).join();
        EXPECT_EQ(early[0], 3);
        EXPECT_EQ(late[0], 2);
        return absl::OkStatus();
      },
      TestMemory::kCudaDeferred);
  EXPECT_THAT(results, Each(absl::OkStatus()));
}

TEST(Communicator, RefusesSlicesOutsideItsBuffers) {
  const auto results = RunRanks(1, [](Job&, Communicator& communicator) {
    std::vector<int32_t> values(2);
    const Slice slices[] = {{1, 2}};
    return communicator.AllToAll(Of(values), slices, Of(values), slices);
  });
  EXPECT_THAT(results, Each(FailsWith("inside each of its two buffers")));
}

TEST(Communicator, GivesTheRootCauseAndNotTheLibrarysEcho) {
  const auto results = RunRanks(3, [](Job& job, Communicator& communicator) {
    if (job.rank() == 1) return absl::ResourceExhaustedError("the disk is full.");
    absl::Status status = communicator.Barrier();
    EXPECT_THAT(status, FailsWith("the disk is full."));
    EXPECT_EQ(communicator.Barrier(), status);
    return status;
  });
  EXPECT_THAT(results, Each(AllOf(FailsWith("rank 1 on "), FailsWith(": the disk is full."))));
  EXPECT_TRUE(absl::IsResourceExhausted(results[2]));
}

TEST(Communicator, QuotesTheOneLibraryErrorAmongItsEchoes) {
  const absl::Status echo = absl::UnavailableError("the peer hung up.\nLook at it.");
  const absl::Status cause = absl::UnavailableError("the card is on fire.\nPut it out.");
  EXPECT_EQ(LibraryError({{2, echo}, {1, cause}, {0, echo}}, {"a", "a", "a"}).message(),
            "rank 1 on a: the card is on fire.\nPut it out.\nranks 0, 2 on a: the peer hung up.");
}

TEST(Communicator, AbortEndsAnotherThreadsCall) {
  const auto results = RunRanks(2, [](Job& job, Communicator& communicator) {
    if (job.rank() == 1) return job.Agree(absl::OkStatus());
    const std::jthread aborter([&] { communicator.Abort(absl::CancelledError("enough.")); });
    return communicator.Barrier();
  });
  EXPECT_THAT(results, Each(FailsWith("enough.")));
}

TEST(Watchdog, NamesARankWithFewerBatches) {
  const auto results = RunRanks(3, [](Job& job, Communicator& communicator) {
    std::vector<int32_t> gradient(4);
    for (int batch = 0; batch < (job.rank() == 1 ? 2 : 3); ++batch) {
      RETURN_IF_ERROR(communicator.AllReduce(Of(gradient), ReduceOp::kSum, {.label = "gradients"}));
    }
    return absl::OkStatus();
  });
  EXPECT_THAT(results, Each(AllOf(FailsWith("rank 1 on "), FailsWith("left while others went on"),
                                  FailsWith("ranks 0, 2 on "), FailsWith("all-reduce #3 (gradients, 16 bytes)"))));
}

TEST(Watchdog, NamesARankThatSkipsACollectiveWithoutWaitingForTheTimeout) {
  const auto crossed = [](Job& job, Communicator& communicator) {
    return job.rank() == 0 ? job.Agree(absl::OkStatus()) : communicator.Barrier();
  };
  EXPECT_THAT(RunRanks(2, crossed, TestMemory::kHost, {.timeout = 24h}),
              Each(AllOf(FailsWith("ran fewer collectives"), FailsWith("in Job::Agree"), FailsWith("in barrier #1"))));
}

TEST(Watchdog, EndsRanksThatWaitForEachOther) {
  const auto crossed = [](Job& job, Communicator& first) -> absl::Status {
    ASSIGN_OR_RETURN(Communicator * second, job.Connect(TestPlugin()));
    std::vector<int32_t> values(1);
    return job.rank() == 0 ? first.AllReduce(Of(values)) : second->Barrier();
  };
  EXPECT_THAT(RunRanks(2, crossed, TestMemory::kHost, {.timeout = 2s}),
              Each(AllOf(FailsWith("waited for each other"), FailsWith("in all-reduce"), FailsWith("in barrier #1"))));
}

TEST(Watchdog, BlamesTheNetworkWhenOneRankIsACollectiveAhead) {
  const absl::Status stuck = CheckNotStuck({{{{7, 6, "all-to-all #7"}}}, {{{8, 7, "all-gather #8"}}}}, {"a", "b"}, 10);
  EXPECT_THAT(stuck, FailsWith("the plugin's network"));
  EXPECT_TRUE(absl::IsUnavailable(stuck));
}

TEST(Watchdog, WarnsOfASlowRankButDoesNotFail) {
  std::latch warned(1);
  std::string warning;
  const auto warn = [&](const std::string& text) { warning = text, warned.count_down(); };
  const auto slow = [&](Job& job, Communicator& communicator) {
    if (job.rank() == 1) warned.wait();
    return communicator.Barrier();
  };
  EXPECT_THAT(RunRanks(2, slow, TestMemory::kHost, {.timeout = 2s, .warn = warn}), Each(absl::OkStatus()));
  EXPECT_THAT(warning, AllOf(testing::HasSubstr("in barrier #1"), testing::HasSubstr("busy after 0 collectives")));
}

TEST(Watchdog, WaitsForACollectiveWhileItsBytesArrive) {
  // A barrier that stands for one over a slow link: it trickles bytes to itself until the hub has noticed.
  static std::atomic<bool> warned;
  warned = false;
  LockstepPlugin table = TestPlugin().table();
  table.barrier = [](auto...) -> LockstepCode {
    const Descriptor listener = ListenTcp("127.0.0.1", 0).value();
    const Descriptor sender = DialTcp({"127.0.0.1"}, OwnPort(listener)).value();
    const Descriptor receiver = Accept(listener);
    for (char bytes[1000] = {}; !warned; std::this_thread::sleep_for(20ms)) {
      send(sender.get(), bytes, sizeof(bytes), 0);
      recv(receiver.get(), bytes, sizeof(bytes), 0);
    }
    return LOCKSTEP_OK;
  };
  ASSERT_OK_AND_ASSIGN(const Plugin slow, Plugin::FromTable(&table, "slow"));
  const auto body = [&](Job& job) -> absl::Status {
    ASSIGN_OR_RETURN(Communicator * communicator, job.Connect(slow));
    return communicator->Barrier();
  };
  const auto warn = [](const std::string& text) { warned = text.starts_with("the link is slow"); };
  EXPECT_THAT(RunJobs(2, body, {.timeout = 3s, .warn = warn}), Each(absl::OkStatus()));
}

TEST(Watchdog, LeavesABusyRankItsGrace) {
  const auto body = [](Job& job) {
    if (job.rank() == 0) return Invalid("broken.");
    std::this_thread::sleep_for(4s);
    return job.Agree(absl::OkStatus());
  };
  const auto last_resort = [](const absl::Status&) { ADD_FAILURE() << "the rank was ended"; };
  EXPECT_THAT(RunJobs(2, body, {.last_resort = last_resort, .grace = 1h}), Each(FailsWith("broken.")));
}

TEST(Watchdog, FindsAnErrorInWorkThatNobodyWaitsFor) {
  const auto results = RunRanks(
      2,
      [](Job& job, Communicator& communicator) -> absl::Status {
        std::vector<int32_t> values(job.rank() + 1);
        RETURN_IF_ERROR(communicator.AllReduce(Of(values)));
        for (;; std::this_thread::sleep_for(10ms)) {
          if (const absl::Status status = job.Agree(absl::OkStatus()); !status.ok()) return job.Fail(status);
        }
      },
      TestMemory::kCudaDeferred);
  EXPECT_THAT(results, Each(AllOf(FailsWith("the calls don't match"), FailsWith("all-reduce #1 (8 bytes)"))));
}

TEST(Watchdog, TakesTheLastResortForACallThatIgnoresAbort) {
  static std::atomic<bool> released;
  released = false;
  LockstepPlugin table = TestPlugin().table();
  table.barrier = [](auto...) -> LockstepCode { return released.wait(false), LOCKSTEP_FAILED; };
  ASSERT_OK_AND_ASSIGN(const Plugin deaf, Plugin::FromTable(&table, "deaf"));
  const auto last_resort = [](const absl::Status& cause) {
    EXPECT_THAT(cause, FailsWith("broken."));
    released = true;
    released.notify_all();
  };
  const auto body = [&](Job& job) -> absl::Status {
    ASSIGN_OR_RETURN(Communicator * communicator, job.Connect(deaf));
    return job.rank() == 0 ? Invalid("broken.") : communicator->Barrier();
  };
  EXPECT_THAT(RunJobs(2, body, {.last_resort = last_resort}), Each(FailsWith("broken.")));
  EXPECT_TRUE(released);
}

}  // namespace
}  // namespace lockstep::comm
