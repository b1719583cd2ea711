// The logs in testdata were written for these tests. Those in trainers/ are laid out as each trainer prints its own.

#include <random>
#include <set>

#include "base/files.h"
#include "experiments/logs/testing.h"

namespace lockstep::analysis {
namespace {

namespace fs = std::filesystem;

const fs::path kFolder = "experiments/logs/testdata";

struct Sample {
  const char* file;
  const char* right;
  int64_t steps_per_epoch = 0;
};

constexpr Sample kSamples[] = {
    {"traps/accuracy-after-test.csv", "1:2/a0.4 2:1.5/a0.55"},
    {"traps/accuracy-name-missed.csv", "1:2/a0.315/t1.9 2:1.5/a0.48/t1.4"},
    {"traps/after-training-lines.log", "1:1.5/a0.5/t1.6/s2 2:1/a0.6/t1.2/s2 3:0.8/a0.7/t1.1/s2"},
    {"traps/epoch-spelling.log", "1:2 2:1.4"},
    {"traps/evaluations-averaged.log", "1:1.5/a0.6/t1.1 2:0.8/a0.72/t0.9"},
    {"traps/lists-in-json.json", "1:2/a0.3/t2.1 2:1/a0.6/t1.2 3:0.5/a0.7/t0.9"},
    {"traps/low-percent.log", "1:6.9/a0.002 2:6.7/a0.009"},
    {"traps/metric-per-row.csv", "1:2/a0.4 2:1/a0.6", 1},
    {"traps/no-epoch-column.csv", "1:2/a0.3/t2.1 2:1/a0.6/t1.2"},
    {"traps/running-mean.log", "1:2/t0.5 2:1/t0.4"},
    {"traps/runs-in-columns.csv", "calm-sea-1 1:2 2:1 red-hill-2 1:2.2 2:1.3"},
    {"traps/steps-only.log", "1:3.5 2:2", 2},
    {"traps/test-loss-as-train.log", "1:1.5/a0.85/t0.3 2:0.7/a0.9/t0.2"},
    {"traps/total-row.csv", "1:2/s10 2:1/s10"},
    {"traps/train-accuracy-as-test.log", "1:1.5/s2 2:1/s2"},
    {"traps/trainer_state.json", "1:1.5/a0.6/t1.1 2:0.7/a0.7/t0.9"},
    {"trainers/caffe.log", "1:3/a0.3/t2.5 2:2/a0.6/t1.5", 200},
    {"trainers/deit.log", "1:3/a0.3002/t2.5/s8 2:2/a0.2004/t1.5/s7"},
    {"trainers/detectron2.log", "1:3 2:2", 40},
    {"trainers/fairseq.log", "1:3/t2.5 2:2/t1.5"},
    {"trainers/fastai.log", "1:3/a0.3/t2.5/s12 2:2/a0.6/t1.5/s11"},
    {"trainers/flair.log", "1:3/t2.5 2:2/t1.5"},
    {"trainers/lightning.log", "1:3/a0.3/t2.5 2:2/a0.6/t1.5"},
    {"trainers/litgpt.log", "1:3/t2.5 2:2/t1.5"},
    {"trainers/megatron.log", "1:3/t2.5 2:2/t1.5", 20},
    {"trainers/mmengine.log", "1:3/a0.3 2:2/a0.6"},
    {"trainers/nanogpt.log", "1:3/t2.5 2:2/t1.5", 20},
    {"trainers/paddleclas.log", "1:3/a0.3/t2.5 2:2/a0.6/t1.5"},
    {"trainers/speechbrain.log", "1:3/a0.3/t2.5 2:2/a0.6/t1.5"},
    {"trainers/swin.log", "1:3/a0.3/s14 2:2/a0.6/s13"},
    {"trainers/timm.log", "1:3/a0.3/t2.5 2:2/a0.6/t1.5"},
    {"trainers/torchvision.log", "1:3/a0.3/s7 2:2/a0.6/s8"},
    {"trainers/transformers.log", "1:3/a0.3/t2.5 2:2/a0.6/t1.5"},
    {"trainers/ultralytics.log", "1:3 2:2"},
    {"trainers/ultralytics.csv", "1:3/a0.3/t2.5/s12 2:2/a0.6/t1.5/s11 3:1/a0.7/t1.25/s11"},
};

std::string TextOf(const Sample& sample) { return ReadFile(kFolder / sample.file).value(); }

TEST(Samples, EachGivesItsRightValues) {
  for (const Sample& sample : kSamples) {
    EXPECT_EQ(Curves(TextOf(sample), {.steps_per_epoch = sample.steps_per_epoch}), sample.right) << sample.file;
  }
}

TEST(Samples, NoneIsLeftUntested) {
  std::set<fs::path> files, tested;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(kFolder)) {
    if (!entry.is_directory()) files.insert(entry);
  }
  for (const Sample& sample : kSamples) tested.insert(kFolder / sample.file);
  EXPECT_EQ(files, tested);
}

TEST(Samples, ThoseThatCountStepsAskHowManyMakeAnEpochAndTheOthersIgnoreIt) {
  for (const Sample& sample : kSamples) {
    if (sample.steps_per_epoch > 0) {
      EXPECT_THAT(ImportLog("log", TextOf(sample), {}), FailsWith("--steps-per-epoch=N")) << sample.file;
    } else {
      EXPECT_EQ(Curves(TextOf(sample), {.steps_per_epoch = 7}), sample.right) << sample.file;
    }
  }
}

TEST(Samples, ADamagedOneGivesAnErrorOrEpochsInOrder) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 1500; ++round) {
    const Sample& sample = kSamples[random() % std::size(kSamples)];
    std::string text = TextOf(sample);
    for (int edits = 0; edits < 4; ++edits) {
      const std::string piece = text.substr(random() % text.size(), 1 + random() % 12);
      text.replace(random() % text.size(), random() % 12, piece);
    }
    ASSERT_NO_FATAL_FAILURE(AssertAnErrorOrEpochsInOrder(text, {.steps_per_epoch = sample.steps_per_epoch}));
  }
}

}  // namespace
}  // namespace lockstep::analysis
