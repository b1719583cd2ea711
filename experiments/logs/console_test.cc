#include <random>

#include "absl/strings/str_format.h"
#include "experiments/logs/testing.h"

namespace lockstep::analysis {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// NOLINTBEGIN(bugprone-suspicious-missing-comma): long logs take several lines.
TEST(Console, TakesANumberAfterItsNameAndAComma) {
  EXPECT_EQ(Curves("epoch 1, phase train, step 10, loss_train, 0.9\nepoch 1, phase train, step 20, loss_train, 0.7\n"
                   "epoch 1 | val_loss: 0.75\n"
                   "epoch 2, phase train, step 30, loss_train, 0.5\nepoch 2, phase train, step 40, loss_train, 0.3\n"
                   "epoch 2 | val_loss: 0.45\n"),
            "1:0.8/t0.75 2:0.4/t0.45");
}

TEST(Console, ReadsATableBehindTimeStampsWhoseNamesHaveSpaces) {
  for (const std::string stamp : {"[2024/03/01 09:00:00] - ", "2024-03-01 09:00:00,123 | ", ""}) {
    EXPECT_EQ(Curves(absl::StrCat(stamp, "Epoch  Seconds    Train Loss  Train Acc    Test Loss  Test Acc\n",  //
                                  stamp, "    0     60.1        1.9000    30.0000       1.7000   40.0000\n",  //
                                  stamp, "    1     60.2        1.4000    50.0000       1.3000   55.0000\n")),
              "1:1.9/a0.4/t1.7/s60.1 2:1.4/a0.55/t1.3/s60.2")
        << stamp;
  }
}

TEST(Console, ShowsALineThatItHasUsed) {
  LogOptions options;
  options.rows = RowRule::kLast;
  const absl::StatusOr<ImportedLog> log =
      ImportLog("log", "Epoch 1 loss 0.9\nEpoch 2 loss 0.7\nEpoch 1 loss 0.4\nEpoch 2 loss 0.3\n", options);
  ASSERT_OK(log.status());
  EXPECT_EQ(log->variants[0].runs[0].origins[0].line, 3);
}

TEST(Console, KnowsATestByWhereItStands) {
  for (const char* text : {
           // A heading, which lasts until training goes on.
           "Epoch 1\nTraining:\n acc: 0.1\n loss: 3\nValidation:\n acc: 0.3\n loss: 2.5\n"
           "Epoch 2\nTraining:\n acc: 0.2\n loss: 2\nValidation:\n acc: 0.6\n loss: 1.5\n",
           // A word after the figures.
           "Epoch 1 loss 3 (train)\nEpoch 1 loss 2.5 acc 0.3 (val)\nEpoch 2 loss 2 (train)\nEpoch 2 loss 1.5 acc 0.6 "
           "(val)\n",
           // A second loop, whose counter is written back into the bar.
           "Epoch: 0\n [==>.] Loss: 4 | Acc: 9% (9/100) \b\b 1/2 \r [====] Loss: 3 | Acc: 10% (20/200) \b\b 2/2 \n"
           " [=>..] Loss: 9 | Acc: 1% (1/100) \b\b 1/3 \r [====] Loss: 2.5 | Acc: 30% (90/300) \b\b 3/3 \n"
           "Epoch: 1\n [====] Loss: 2 | Acc: 20% (40/200) \b\b 2/2 \n [====] Loss: 1.5 | Acc: 60% (180/300) \b\b 3/3 "
           "\n",
           // A summary below the test's steps.
           "Epoch: [0][2/2] Loss 1.0 (3.0)\nTest: [1/9] Loss 7.0 (7.0) Acc@1 9.0 (9.0)\n * Acc@1 30.0 Loss 2.5\n"
           "Epoch: [1][2/2] Loss 1.0 (2.0)\nTest: [1/9] Loss 7.0 (7.0) Acc@1 9.0 (9.0)\n * Acc@1 60.0 Loss 1.5\n",
           // Above the line that names its epoch.
           "Test loss 2.5 acc 30%\nEpoch 1 loss 3\nTest loss 1.5 acc 60%\nEpoch 2 loss 2\n",
           // Also before and after training.
           "Test loss 9 acc 1%\nEpoch 1 loss 3\nTest loss 2.5 acc 30%\nEpoch 2 loss 2\nTest loss 1.5 acc 60%\n"
           "Loading the best model\nTest loss 8 acc 2%\n",
           "Epoch 1 | train_loss 3 | val_loss 2.5 | accuracy 0.3 | best val acc 0.9\n"
           "Epoch 2 | train_loss 2 | val_loss 1.5 | accuracy 0.6 | best val acc 0.9\n",
           "Loss after epoch 1: 3\ntest_set: top 5 acc 80, top 1 acc 30, loss 2.5\n"
           "Loss after epoch 2: 2\ntest_set: top 5 acc 90, top 1 acc 60, loss 1.5\n",
           "5/5 - 1ms/step - loss: 7\nEpoch 1/2\n9/9 - loss: 3 - val_loss: 2.5 - val_acc: 0.3\n"
           "Epoch 00001: val_loss improved from inf to 2.5\n"
           "Epoch 2/2\n9/9 - loss: 2 - val_loss: 1.5 - val_acc: 0.6\n9/9 - loss: 7 - acc: 0.9\n",
       }) {
    EXPECT_EQ(Curves(text), "1:3/a0.3/t2.5 2:2/a0.6/t1.5") << text;
  }
}

TEST(Console, TakesNoNumberForWhatItMerelyStandsBeside) {
  for (const char* text : {
           "Epoch: 001, Loss: 3.0, Train: 0.99, Val: 0.8, Test: 0.7\n",
           "[Epoch 1] train=0.99 val=0.8 loss=3.0\n",
           "Epoch 1 [9/9] loss 3.0 (0.02s)\n",
           "Epoch 1 loss 3.0\nTest accuracy 5: 90.0, Acc @5 90.0\n",
           "Epoch 1 step 1 loss 4\nEpoch 1 step 2 loss 2\nTesting\nEpoch 1 step 1 loss 9\nEpoch 1 step 2 loss 9\nEpoch "
           "1 step 3 loss 9\n",
           "Epoch 1\nBatch 40 of 241. Elapsed: 0:00:08.\nAverage training loss: 3.0\n",
           "Epoch 1 loss 3.0 (0.02 s / it), best val acc 0.9\n",
       }) {
    EXPECT_EQ(Curves(text), "1:3") << text;
  }
}

TEST(Console, GoesOnTrainingAfterATestWithinAnEpoch) {
  EXPECT_EQ(Curves("Epoch 1\nloss 4 [10/20]\nValidating\nloss 9 [1/2]\nloss 9 [2/2]\nloss 2 [20/20]\n"), "1:3");
}

TEST(Console, RefusesWhereTwoReadingsRemainAndShowsTheLineAndTheFlag) {
  struct Case {
    const char *text, *line, *flag;
  };
  for (const auto& [text, line, flag] : std::initializer_list<Case>{
           {"Epoch 1 inner: loss 3\nEpoch 1 outer: loss 9\nEpoch 2 inner: loss 2\nEpoch 2 outer: loss 8\n",
            "Epoch 2 outer: loss 8", "--pattern"},
           {"Epoch 1\nloss 4 [1/2]\nloss 2 [2/2]\nAccuracy: 85%, Avg loss: 0.3\n", "Accuracy: 85%, Avg loss: 0.3",
            "--column=test-loss='avg loss'"},
           {"Epoch 1 step 1 avg loss 4\nEpoch 1 step 2 avg loss 2\n", "Epoch 1 step 1 avg loss 4", "--rows=last"},
           {"Epoch 1: 50%|# | 1/2 [00:01<00:01, 1it/s, loss=4]\rEpoch 1: 100%|##| 2/2 [00:02<00:00, 1it/s, loss=2]\n",
            "Epoch 1: 50%|# | 1/2", "--rows=mean"},
           {"Epoch 1 loss 0.5 (0.6)\n", "Epoch 1 loss 0.5 (0.6)", "--pattern"},
           {"[100/900][3200/28800] loss 3\n[200/900][6400/28800] loss 2\n[300/900][9600/28800] loss 2\n", "[200/900]",
            "--pattern"},
           {"epoch: 100\nstep 1 loss 3\nstep 2 loss 2\n", "step 1 loss 3", "--steps-per-epoch"},
           {"Epoch 1 step 1 loss 4\nEpoch 1 step 2 loss 2\nEpoch 1 step 1 loss 9\n", "Epoch 1 step 1 loss 9",
            "--rows=mean"},
           {"Epoch 1 loss 3\nEpoch 1 loss 9 acc 0.3\n", "Epoch 1 loss 9 acc 0.3", "--pattern"},
           {"loss: 3\nloss: 2\n", "loss: 3", "--steps-per-epoch"},
       }) {
    EXPECT_THAT(Read(text), AllOf(StartsWith("error log:"), HasSubstr(absl::StrCat("\n  > ", line)), HasSubstr(flag)));
  }
}

TEST(Console, LeavesOutAnAccuracyThatHasTwoReadings) {
  struct Case {
    const char *text, *flag;
    LogOptions options;
  };
  for (const auto& [text, flag, options] : std::initializer_list<Case>{
           {"Epoch 1 loss 3\nAccuracy: 30%\n", "--column=accuracy='accuracy'", WithColumn("accuracy=accuracy")},
           {"Epoch 1 loss 3\nTest [1/2] acc 0.2\nTest [2/2] acc 0.4\n", "--rows=mean", {.rows = RowRule::kMean}},
           {"Epoch 1 loss 3\nTest acc 0.9\nTest acc 0.3\n", "--rows=last", {.rows = RowRule::kLast}},
       }) {
    EXPECT_THAT(Read(text), AllOf(StartsWith("1:3 warning log:"), HasSubstr(flag)));
    EXPECT_EQ(Read(text, options), "1:3/a0.3");
  }
}
// NOLINTEND(bugprone-suspicious-missing-comma)

TEST(Console, TellsARunningMeanThatIsNotMarkedFromTheLossesOfSteps) {
  constexpr int kEpochs = 6, kSteps = 60, kRounds = 30;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int read = 0;
  for (int round = 0; round < kRounds; ++round) {
    const bool running = round % 2 == 0;
    std::string text;
    double mean = 0;
    for (int epoch = 1; epoch <= kEpochs; ++epoch) {
      for (int step = 1; step <= kSteps; ++step) {
        const double loss = std::lognormal_distribution(0.0, 0.2)(random) * 3 / (epoch + 1.0 * step / kSteps);
        mean = std::lerp(mean, loss, 1.0 / step);
        absl::StrAppendFormat(&text, "epoch %d step %d loss %.6f\n", epoch, step, running ? mean : loss);
      }
    }
    const absl::StatusOr<ImportedLog> log = ImportLog("log", text, {});
    if (!log.ok()) continue;
    ++read;
    EXPECT_NEAR(log->variants[0].runs[0].epochs.back().loss, mean, 1e-5) << round;
  }
  EXPECT_GE(read, kRounds - 1);
}

TEST(Console, WarnsOfAnEpochThatStopsShort) {
  EXPECT_THAT(Read("Epoch 1/2\n90/90 [====] - loss: 3\nEpoch 2/2\n20/90 [=>..] - loss: 2\n"),
              HasSubstr("warning log:4: the last epoch stops at step 20 of 90"));
}

TEST(Console, NamesTheFirstLineOfEachFigure) {
  ASSERT_OK_AND_ASSIGN(const ImportedLog log,
                       ImportLog("log", "Test acc 1%\nEpoch 1 [1/2] loss 9\nEpoch 1\tloss 3\nTest acc 30%\n", {}));
  std::vector<std::string> origins;
  for (const Origin& origin : log.variants[0].runs[0].origins) {
    origins.push_back(absl::StrCat(origin.figure, " ", origin.line, " ", origin.text));
  }
  EXPECT_THAT(origins, testing::ElementsAre("loss 3 Epoch 1 loss 3", "accuracy 4 Test acc 30%"));
}

}  // namespace
}  // namespace lockstep::analysis
