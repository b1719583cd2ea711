// One result for each experiment, across plugins, strategies, bucket sizes and every process count.

#include "base/files.h"
#include "base/testing.h"
#include "tests/program.h"

namespace lockstep::tools {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr char kEverything[] = R"(
normalize = true
crop_padding = 2
flip = true
dropout = 0.2
accumulate = 2
clip_norm = 0.5
weight_decay = 0.01
warmup_epochs = 1
schedule = 'cosine'
)";

std::string Train(const std::filesystem::path& folder, const std::string& out, const Words& flags) {
  const Outcome outcome = Lockstep(Words{"train", "experiment.toml", "--out", out} + flags, folder);
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  std::filesystem::remove_all(folder / out / "checkpoints");
  return ResultOf(folder / out);
}

struct Experiment {
  const char* name;
  int replicas;
  std::string settings;
};

class SameBits : public testing::TestWithParam<Experiment> {};

// Each process count gets the next plugin, strategy and size. With LOCKSTEP_WHOLE_MATRIX it gets every plugin under
// both strategies.
TEST_P(SameBits, OnAnyPlacement) {
  const int replicas = GetParam().replicas, per_count = std::getenv("LOCKSTEP_WHOLE_MATRIX") == nullptr ? 1 : 6;
  const auto folder = FolderWithExperiment(absl::StrCat("replicas = ", replicas, "\n", GetParam().settings));
  const std::string want = Train(folder, "alone", {"--processes=1"});
  for (int processes = 2, turn = replicas; processes <= replicas; ++processes) {
    for (int i = 0; i < per_count; ++i, ++turn) {
      const char* size = std::array{"0.01", "3", "200"}[turn / 2 % 3];
      const Words flags = {absl::StrCat("--processes=", processes),
                           "--comm=" + Plugins()[turn % Plugins().size()],
                           turn % 2 == 0 ? "--strategy=ddp" : "--strategy=horovod",
                           "--bucket-mb",
                           size,
                           "--fusion-threshold-mb",
                           size};
      EXPECT_EQ(Train(folder, absl::StrCat("run", turn), flags), want) << testing::PrintToString(flags);
    }
  }
  EXPECT_EQ(Train(folder, "sharded", {"--processes=3", "--shard-optimizer"}), want);
}

const std::string kMlp = "hidden = 512\nbatch_size = 48\n";
const std::string kResNet = "model = 'resnet18'\nbatch_size = 4\nsteps_per_epoch = 2\nepochs = 1\n";

INSTANTIATE_TEST_SUITE_P(
    All, SameBits,
    testing::Values(Experiment{"Mlp3", 3, kMlp + kEverything + "compression = 'fp16'\nmomentum = 0.9\nnesterov = true"},
                    Experiment{"Mlp4", 4, kMlp + "threads = 2"},
                    Experiment{"Mlp6", 6, kMlp + kEverything + "optimizer = 'adamw'"},
                    Experiment{"ResNet3", 3, kResNet + kEverything + "momentum = 0.9"},
                    Experiment{"ResNet4", 4, kResNet + "eval = false\ncompression = 'fp16'"},
                    Experiment{"ResNet6", 6, kResNet + "eval = false"}),
    [](const auto& info) { return info.param.name; });

TEST(ShardedOptimizer, ResumesOnAnyPlacementShardedOrNot) {
  const auto folder = FolderWithExperiment(kMlp + "optimizer = 'adamw'\nlr = 0.001\nbucket_mb = 0.5\n");
  const std::string want = Train(folder, "alone", {"--processes=1", "--epochs=4"});
  const std::vector<Words> legs = {
      {"experiment.toml", "--out=run", "--epochs=1", "--processes=3", "--shard-optimizer"},
      {"--resume=run", "--epochs=2", "--processes=2", "--comm=gloo", "--audit=0.5"},
      {"--resume=run", "--epochs=3", "--processes=2", "--no-shard-optimizer"},
      {"--resume=run", "--epochs=4", "--processes=4", "--shard-optimizer", "--strategy=horovod"}};
  for (const Words& leg : legs) {
    const Outcome outcome = Lockstep(Words{"train"} + leg, folder);
    ASSERT_EQ(outcome.status, 0) << outcome.output;
  }
  EXPECT_EQ(ResultOf(folder / "run"), want);
}

TEST(OtherBits, ComeFromAnotherSeedAndFromTheNativeReductionAndDiffSaysWhere) {
  const auto folder = FolderWithExperiment(kMlp);
  const std::string first = Train(folder, "first", {"--processes=1"});
  EXPECT_NE(Train(folder, "seed", {"--processes=1", "--seed=1"}), first);
  EXPECT_NE(Train(folder, "native4", {"--processes=4", "--reduction=native"}),
            Train(folder, "native1", {"--processes=1", "--reduction=native"}));

  // The machine's own setting must not leak in, and config.toml replays a run.
  ASSERT_EQ(
      Lockstep({"OMP_NUM_THREADS=3", "MKL_NUM_THREADS=3", "train", "first/config.toml", "--out=replay"}, folder).status,
      0);
  const Outcome same = Lockstep({"diff", "first", "replay"}, folder),
                other = Lockstep({"diff", "first", "seed"}, folder);
  EXPECT_EQ(same.status, 0);
  EXPECT_THAT(same.output, HasSubstr("same bits"));
  EXPECT_EQ(other.status, 1);
  EXPECT_THAT(other.output,
              AllOf(HasSubstr("seed: 0 and 1"), HasSubstr("differs is step 1:"), HasSubstr("4 of 4 tensors differ")));
  EXPECT_EQ(Lockstep({"diff", "first", "nowhere"}, folder).status, 2);
}

}  // namespace
}  // namespace lockstep::tools
