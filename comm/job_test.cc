#include "comm/job.h"

#include <sys/socket.h>

#include <future>
#include <thread>

#include "base/testing.h"
#include "comm/network.h"
#include "comm/protocol.h"
#include "comm/testing/ranks.h"
#include "comm/testing/test_plugin.h"

namespace lockstep::comm {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;

TEST(Job, AloneIsRankZeroOfOne) {
  ASSERT_OK_AND_ASSIGN(const auto job, Job::Join(std::nullopt));
  EXPECT_EQ(job->size(), 1);
  EXPECT_EQ(job->interface(), "lo");
  EXPECT_THAT(job->Connect(TestPlugin(), /*cuda_device=*/0), FailsWith("doesn't take buffers on a GPU"));
  EXPECT_OK(job->Leave());
  EXPECT_THAT(job->Broadcast(""), FailsWith("after this rank had left"));
  EXPECT_THAT(Job::Join(std::nullopt, {.interface = "eth77"}), AllOf(FailsWith("'eth77'"), FailsWith("one of: ")));
}

TEST(Job, CarriesValuesOfAnySize) {
  std::string large(20 << 20, '\0');
  for (size_t i = 0; i < large.size(); i += 4099) large[i] = static_cast<char>(i);
  const auto results = RunJobs(3, [&](Job& job) -> absl::Status {
    EXPECT_EQ(job.local_rank(), job.rank());
    EXPECT_EQ(job.local_size(), 3);
    const std::string own(job.rank(), 'x');
    EXPECT_THAT(job.AllGather(own).value(), ElementsAre("", "x", "xx"));
    EXPECT_EQ(job.Gather(own)->size(), job.rank() == 0 ? 3 : 0);
    EXPECT_TRUE(job.Broadcast(job.rank() == 0 ? large : own).value() == large);
    return absl::OkStatus();
  });
  EXPECT_THAT(results, Each(absl::OkStatus()));
}

TEST(Job, AgreesOnTheLowestRanksErrorAndNamesItOnce) {
  const auto results = RunJobs(3, [](Job& job) {
    EXPECT_EQ(job.Agree(Invalid("no data.")).message(), "no data.");
    return job.Agree(job.rank() == 0 ? absl::OkStatus() : Invalid("error ", job.rank()));
  });
  for (const absl::Status& result : results) EXPECT_EQ(result.message(), "rank 1 on " + HostName() + ": error 1");
  EXPECT_EQ(std::ranges::count_if(results, IsMuted), 2);
}

TEST(Job, NamesWhatDiffersAndWhere) {
  const auto results =
      RunJobs(4, [](Job& job) { return job.RequireSame({{"seed", "0"}, {"lr", job.rank() == 2 ? "0.1" : "0.01"}}); });
  const std::string line = "  lr is '0.01' for ranks 0-1, 3 on " + HostName() + ", but '0.1' for rank 2 on ";
  EXPECT_THAT(results, Each(AllOf(FailsWith(line), testing::Not(FailsWith("seed")))));
}

TEST(Job, NamesRanksThatMakeDifferentCalls) {
  const auto results =
      RunJobs(2, [](Job& job) { return job.rank() == 0 ? job.Broadcast("").status() : job.Gather("").status(); });
  EXPECT_THAT(results, Each(AllOf(FailsWith("in Job::Broadcast"), FailsWith("in Job::Gather"))));
}

// Ranks that meet at a port on loopback.
class OverTcp : public testing::Test {
 protected:
  std::future<absl::Status> Start(int rank, int size, const char* job_id = "", std::chrono::seconds timeout = 30s) {
    const LaunchEnvironment place{
        .rank = rank, .size = size, .job_id = job_id, .master_addr = "localhost", .master_port = port_};
    return std::async(std::launch::async, [=]() -> absl::Status {
      ASSIGN_OR_RETURN(const auto job, Job::Join(place, {.timeout = timeout, .warn = [](const std::string&) {}}));
      return job->Leave();
    });
  }

  const int port_ = OwnPort(ListenTcp("127.0.0.1", 0).value());
};

TEST_F(OverTcp, JobsFollowEachOtherAtOnePort) {
  const auto five_jobs = [&](int rank) {
    for (int i = 0; i < 5; ++i) EXPECT_OK(Start(rank, 2).get());
  };
  const std::jthread second(five_jobs, 1);
  five_jobs(0);
}

TEST_F(OverTcp, TurnsStrangersAwayAndCarriesOn) {
  auto first = Start(0, 2, "ours");
  EXPECT_THAT(Start(1, 2, "theirs").get(), FailsWith("to the port of another job"));
  EXPECT_THAT(Start(1, 4, "ours").get(), FailsWith("is in a job of 4 ranks"));
  EXPECT_THAT(Start(0, 2, "ours").get(), FailsWith("Address already in use"));
  ASSERT_OK_AND_ASSIGN(const Descriptor browser, DialTcp({"127.0.0.1"}, port_));
  ASSERT_EQ(send(browser.get(), "GET / HTTP/1.1\r\n\r\n", 18, 0), 18);
  EXPECT_OK(Start(1, 2, "ours").get());
  EXPECT_OK(first.get());
}

TEST_F(OverTcp, NamesARankUsedTwiceAndOneThatNeverComes) {
  auto first = Start(0, 3, "", 2s);
  auto one = Start(1, 3);
  auto other = Start(1, 3);
  EXPECT_THAT(first.get(), AllOf(FailsWith("rank 2 of 3 never came"), FailsWith("rank 1 is used twice")));
  EXPECT_THAT((std::vector{one.get(), other.get()}), Each(FailsWith("rank 1 is used twice")));
}

TEST_F(OverTcp, NamesAMissingFirstRank) {
  EXPECT_THAT(Start(1, 2, "", 1s).get(), FailsWith(absl::StrCat("found no rank 0 at localhost:", port_)));
}

}  // namespace
}  // namespace lockstep::comm
