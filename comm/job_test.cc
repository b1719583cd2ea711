#include "comm/job.h"

#include <sys/socket.h>

#include <future>
#include <thread>

#include "base/testing.h"
#include "comm/membership/protocol.h"
#include "comm/rendezvous/rendezvous.h"
#include "comm/testing/ranks.h"
#include "comm/testing/test_plugin.h"
#include "comm/wire/network.h"
#include "comm/wire/secret.h"
#include "comm/wire/traffic.h"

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
    EXPECT_THAT(job.AllGather("same").value(), ElementsAre("same", "same", "same"));
    EXPECT_EQ(job.Combine(own, [](const auto& all) { return all[2] + "," + all[1]; }).value(), "xx,x");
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
  LaunchEnvironment Place(int rank, int size, const char* job_id = "") const {
    return {.rank = rank, .size = size, .job_id = job_id, .master_addr = "localhost", .master_port = port_};
  }

  static std::future<absl::Status> Start(const LaunchEnvironment& place, JobOptions options = {}) {
    options.warn = [](const std::string&) {};
    return std::async(std::launch::async, [=]() -> absl::Status {
      ASSIGN_OR_RETURN(const auto job, Job::Join(place, options));
      ASSIGN_OR_RETURN(const std::string large, job->Broadcast(std::string(job->rank() == 0 ? 5 << 20 : 0, 'x')));
      EXPECT_EQ(large.size(), 5 << 20);
      return job->Leave();
    });
  }

  std::future<absl::Status> Start(int rank, int size, const char* job_id = "", std::chrono::seconds timeout = 30s) {
    return Start(Place(rank, size, job_id), {.timeout = timeout});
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

TEST_F(OverTcp, TrafficGrowsNoFasterThanTheRanks) {
  const auto bytes_a_rank = [&](int size) {
    const std::string value(10'000, 'x');
    uint64_t bytes = 0;
    const auto work = [&](int rank) {
      ASSERT_OK_AND_ASSIGN(const auto job, Job::Join(Place(rank, size)));
      const uint64_t before = rank == 0 ? TcpBytesReceived(0) : 0;
      EXPECT_OK(job->Agree(absl::OkStatus()));
      EXPECT_OK(job->RequireSame({{"fact", value}}));
      EXPECT_EQ(job->Combine(absl::StrCat(rank, value), [](const auto& all) { return all.back(); }).value(),
                absl::StrCat(size - 1, value));
      EXPECT_OK(job->Agree(absl::OkStatus()));
      if (rank == 0) bytes = TcpBytesReceived(0) - before;
      EXPECT_OK(job->Leave());
    };
    std::vector<std::thread> ranks;
    for (int rank = 0; rank < size; ++rank) ranks.emplace_back(work, rank);
    for (std::thread& rank : ranks) rank.join();
    return static_cast<double>(bytes) / size;
  };
  // Each rank sends two values and gets two, and rank 0 gets one of them too.
  EXPECT_THAT(bytes_a_rank(8), AllOf(testing::Gt(49'000), testing::Lt(55'000)));
  EXPECT_THAT(bytes_a_rank(128), AllOf(testing::Gt(49'000), testing::Lt(55'000)));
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

TEST_F(OverTcp, TellsJobsOfOneSizeApartByTheirMarks) {
  auto first = Start(Place(0, 2), {.marks = {"mlp", "lr 1"}});
  EXPECT_THAT(Start(Place(1, 2), {.marks = {"resnet", "lr 2"}}).get(), FailsWith("to the port of another job"));
  EXPECT_OK(Start(Place(1, 2), {.marks = {"copy of mlp", "lr 1"}}).get());
  EXPECT_OK(first.get());
}

TEST_F(OverTcp, KeepsANodesRanksForOneLauncher) {
  const auto worker = [&](int rank, const char* launcher) {
    LaunchEnvironment place = Place(rank, 2);
    place.launcher_id = launcher;
    return Start(place);
  };
  auto first = worker(0, "ours");
  EXPECT_THAT(worker(1, "theirs").get(), FailsWith("node 0 is used twice"));
  EXPECT_OK(worker(1, "ours").get());
  EXPECT_OK(first.get());
}

TEST_F(OverTcp, ARestartedNodeWaitsForRankZeroToRestart) {
  const auto restarted = [&](int rank) {
    LaunchEnvironment place = Place(rank, 2, "launchers");
    place.restarts = 1;
    return Start(place);
  };
  auto early = restarted(1);
  EXPECT_THAT(Start(0, 2, "workers", 1s).get(), FailsWith("never came"));
  auto first = restarted(0);
  EXPECT_OK(early.get());
  EXPECT_OK(first.get());
}

TEST_F(OverTcp, ANodeThatIsYetToRestartMayDoSo) {
  LaunchEnvironment place = Place(0, 2, "launchers");
  place.restarts = 1;
  auto first = Start(place);
  EXPECT_TRUE(absl::IsUnavailable(Start(1, 2, "workers").get()));
  place.rank = 1;
  EXPECT_OK(Start(place).get());
  EXPECT_OK(first.get());
}

TEST_F(OverTcp, TellsEveryRankOfADeathBeforeTheyMet) {
  for (const int dead : {0, 2}) {
    auto survivor = Start(2 - dead, 3, "", 1h);
    const std::jthread launcher([&] { ReportDeath(Place(dead, 3), ReadSecret().value()); });
    auto latecomer = Start(1, 3, "", 1h);
    const auto names_it = FailsWith(absl::StrCat("rank ", dead, " on ", HostName(), " died"));
    EXPECT_THAT((std::vector{survivor.get(), latecomer.get()}), Each(names_it));
  }
}

constexpr char kSecret[] = "the secret of this test";

TEST_F(OverTcp, AdmitsOnlyThoseWhoKnowTheSecret) {
  auto first = Start(Place(0, 2), {.secret = kSecret});
  EXPECT_THAT(Start(Place(1, 2), {.secret = ""}).get(), FailsWith("came with no secret"));
  const absl::Status wrong = Start(Place(1, 2), {.secret = "the secret of another"}).get();
  EXPECT_THAT(wrong, FailsWith("has another secret"));
  EXPECT_TRUE(absl::IsInvalidArgument(wrong));
  ReportDeath(Place(1, 2), "the secret of another");

  // A Hello that comes in one packet with the challenge is read before there are signatures to check.
  Hello hello = HelloOf(Place(1, 2));
  ASSERT_OK_AND_ASSIGN(Descriptor socket, DialTcp({"127.0.0.1"}, port_));
  Connection hasty(std::move(socket));
  hasty.Send(
      std::make_shared<std::string>(*Encode(Kind::kChallenge, Fields{"x"}) + *Encode(Kind::kHello, hello.Write())));
  std::vector<Message> inbox;
  for (; !hasty.closed(); std::this_thread::sleep_for(10ms)) hasty.Pump(inbox);
  EXPECT_THAT(inbox, ElementsAre(testing::Field(&Message::kind, Kind::kChallenge)));

  EXPECT_OK(Start(Place(1, 2), {.secret = kSecret}).get());
  EXPECT_OK(first.get());
}

TEST_F(OverTcp, ARankWithASecretTrustsNoHubWithout) {
  auto first = Start(Place(0, 2), {.secret = ""});
  EXPECT_THAT(Start(Place(1, 2), {.secret = kSecret}).get(), FailsWith("has no secret, and this process has one"));
  EXPECT_OK(Start(Place(1, 2), {.secret = ""}).get());
  EXPECT_OK(first.get());
}

TEST_F(OverTcp, NamesAMissingFirstRank) {
  EXPECT_THAT(Start(1, 2, "", 1s).get(), FailsWith(absl::StrCat("found no rank 0 at localhost:", port_)));
}

}  // namespace
}  // namespace lockstep::comm
