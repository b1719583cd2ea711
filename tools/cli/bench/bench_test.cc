#include <string>
#include <vector>

#include "base/testing.h"
#include "comm/testing/ranks.h"
#include "comm/testing/test_plugin.h"
#include "tools/cli/bench/bench_settings.h"
#include "tools/cli/bench/measurement.h"

namespace lockstep::tools {
namespace {

std::vector<size_t> SizesOf(const Arguments& arguments) {
  std::vector<size_t> sizes;
  const BenchSettings settings = ParseBenchSettings(arguments).value();
  for (const Trial& trial : settings.trials) sizes.push_back(trial.bytes);
  return sizes;
}

TEST(BenchSettings, SizesStepAsInNcclTests) {
  EXPECT_THAT(SizesOf({{"all-reduce"}, {{"minbytes", {"8"}}, {"maxbytes", {"1k"}}, {"stepfactor", {"8"}}}}),
              testing::ElementsAre(8, 64, 512));
  EXPECT_THAT(SizesOf({{"all_to_all"}, {{"minbytes", {"1M"}}, {"maxbytes", {"2M"}}, {"stepbytes", {"0.5M"}}}}),
              testing::ElementsAre(1048576, 1572864, 2097152));
  EXPECT_THAT(SizesOf({{"broadcast"}, {{"minbytes", {"1G"}}}}), testing::ElementsAre(1 << 30));
}

TEST(BenchSettings, NamesWhatIsWrong) {
  EXPECT_THAT(ParseBenchSettings({{"all_reduec"}}), FailsWith("Did you mean 'all_reduce'?"));
  EXPECT_THAT(ParseBenchSettings({{}, {{"maxbytes", {"lots"}}}}), FailsWith("--maxbytes is 'lots'"));
  EXPECT_THAT(ParseBenchSettings({{}, {{"stepfactor", {"1"}}}}), FailsWith("from 2 up"));
  EXPECT_THAT(ParseBenchSettings({{}, {{"minbytes", {"2K"}}, {"maxbytes", {"1K"}}}}), FailsWith("more than"));
}

TEST(Measure, FindsNothingWrongInAnyCollectiveTypeOrReduction) {
  Arguments arguments{{}, {{"datatype", {"all"}}, {"op", {"all"}}, {"iters", {"1"}}, {"root", {"2"}}}};
  arguments.flags["maxbytes"] = {"1000"};
  ASSERT_OK_AND_ASSIGN(const BenchSettings settings, ParseBenchSettings(arguments));
  ASSERT_EQ(settings.trials.size(), 7 * 4 + 3 * 7 + 1);
  const auto results = comm::RunRanks(3, [&](comm::Job&, comm::Communicator& communicator) -> absl::Status {
    for (const Trial& trial : settings.trials) {
      ASSIGN_OR_RETURN(const Measurement result, Measure(trial, communicator, nullptr));
      EXPECT_EQ(result.wrong, 0) << kCollectiveNames[static_cast<int>(trial.collective)];
      EXPECT_GT(result.seconds, 0);
    }
    return absl::OkStatus();
  });
  EXPECT_THAT(results, testing::Each(absl::OkStatus()));
}

TEST(Measure, CountsWhatAFaultyPluginGetsWrong) {
  LockstepPlugin table = comm::TestPlugin().table();
  table.broadcast = [](auto...) -> LockstepCode { return LOCKSTEP_OK; };
  ASSERT_OK_AND_ASSIGN(const comm::Plugin idle, comm::Plugin::FromTable(&table, "idle"));
  const auto results = comm::RunJobs(3, [&](comm::Job& job) -> absl::Status {
    ASSIGN_OR_RETURN(comm::Communicator * communicator, job.Connect(idle));
    ASSIGN_OR_RETURN(const Measurement result, Measure({Collective::kBroadcast, 400}, *communicator, nullptr));
    EXPECT_EQ(result.wrong, 2 * 100);
    return absl::OkStatus();
  });
  EXPECT_THAT(results, testing::Each(absl::OkStatus()));
}

}  // namespace
}  // namespace lockstep::tools
