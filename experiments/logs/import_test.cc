#include "experiments/logs/import.h"

#include <sys/resource.h>

#include <random>

#include "experiments/logs/testing.h"

namespace lockstep::analysis {
namespace {

using testing::HasSubstr;

// NOLINTBEGIN(bugprone-suspicious-missing-comma): long files take several lines.
constexpr std::string_view kOneCurve[] = {
    "epoch,loss\n1,1.5\n2,0.25\n",
    "\uFEFFEpoch,Train Loss\r\n1,1.5\r\n\r\n,\r\n2,0.25",
    "My run, loss by epoch\n\nEPOCH;train_loss;note\n0;1,5;\"two\nlines; \"\"quoted\"\"\"\n1;0,25;\n",
    "loss\tepoch\r[nats]\t[n]\r1.5\t1.0\r2.5e-1\t2.0\r",
    "| epoch | loss |\n|---|---|\n| 1 | 1.5 |\n| 2 | 0.25 |\n",
    "epoch   loss\n    1    1.5\n    2   0.25\n",
    "# epoch,loss\n2,0.25\nepoch,loss\n1,\"tensor(1.5, device='cuda:0')\"\n",
    "epoch,step,loss,box_loss,loss_scale\n1,1,2,9,9\n1,2,1,9,9\n2,3,0.25,9,9\n",
    "epoch,step,train_loss_step,train_loss_epoch\n0,49,9,\n0,99,,1.5\n1,149,9,\n1,199,,0.25\n",
    "epoch,rank,loss\n1,0,1\n2,0,0.5\n1,1,2\n2,1,0\n",
    "W1225 warning {x}\n{\"epoch\": 1, \"loss\": 1.5, \"step_losses\": [9, {\"loss\": 9}]}\nnoise\n"
    "[1,0]<stdout>:{\"loss\": 0.25, \"epoch\": 2}\n",
    R"([{"epoch": 0, "train": {"loss": "1.5"}}, {"epoch": 1, "train": {"loss": 0.25}}])",
    "{\"epoch\": 1, \"loss\": 1.5, \"grad\": NaN}{\"epoch\": 2, \"loss\": 0.25,}\n",
    "{'loss': 2, 'epoch': 0.5}\n{'loss': 1, 'epoch': 1.0}\n{'loss': 0.25, 'epoch': 2.0}\n{'train_loss': 9, 'epoch': "
    "2.0}\n",
    "Namespace(epochs=10, lr=0.1)\nEpoch [1/10] loss: 1.5\nEpoch [2/10] loss: 0.25\nBest epoch 2 loss 9\nFinal loss: "
    "9\n",
    "[1,0]<stdout>:Epoch 1 loss=1\n[1,0]<stdout>:Epoch 2 loss=0.5\n[1,1]<stdout>:Epoch 1 loss=2\n[1,1]<stdout>:Epoch 2 "
    "loss=0\n",
    " 0: epoch 1, loss 1\n 0: epoch 2, loss 0.5\n 1: epoch 1, loss 2\n 1: epoch 2, loss 0\n",
    "[rank0]: Epoch1 Loss 1\n[rank0]: Epoch2 Loss .5\n[rank1]: Epoch1 Loss 2\n[rank1]: Epoch2 Loss 0\n",
    "Epoch 1 loss 1Epoch 1 loss 2\nEpoch 2 loss 0.25\n",
    "2025-01-02 10:11:12,345 INFO /home/test/a.py \033[32mEpoch: 1\033[0m | Train Loss: 1,5\nEpoch: 2 | Train Loss: "
    "0,25\n",
    "Epoch 1:  50%|#  | 1/2 [00:01<00:01, 1it/s, loss=9]\rEpoch 1: 100%|##| 2/2 [00:02<00:00, loss=9]Epoch [1/2] loss: "
    "1.5\n"
    "Epoch 2:  50%|#  | 1/2 [00:01<00:01, 1it/s, loss=9]\r\nEpoch [2/2] loss: tensor(0.25, grad_fn=<Nll>)\n",
    "Train Epoch: 1 [0/60 (0%)]\tLoss: 2\nTrain Epoch: 1 [30/60 (50%)]\tLoss: 1\nTrain Epoch: 2 [0/60 (0%)]\tLoss: "
    "0.25\n",
    "Epoch [1/3], Step [1/9], Loss: 9\nEpoch 1 average loss is 1.5\nEpoch [2/3], Step [1/9], Loss: 9\nEpoch 2 average "
    "loss is 0.25\n",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

TEST(Import, ReadsOneCurveInEveryForm) {
  for (const std::string_view text : kOneCurve) EXPECT_EQ(Read(text), "1:1.5 2:0.25") << text;
  const std::u16string wide = u"\ufeffEpoch 1 loss 1.5\r\n";
  EXPECT_EQ(Read({reinterpret_cast<const char*>(wide.data()), 2 * wide.size()}), "1:1.5");
}

TEST(Import, KeepsTestFiguresApartFromTheTrainingLoss) {
  for (const char* text : {
           "epoch,loss,train_acc,val_acc,val_loss\n1,1.5,10,91,2\n",
           "epoch,phase,loss,accuracy\n1,train,1.5,0.1\n1,val,2,0.91\n",
           "Epoch 1 | train loss 1.5 acc 10% | val loss 2 acc 91%\n",
           "Epoch 1 val_loss: 2 loss: 1.5 val_acc: 0.91\n",
           "Train Epoch: 1 Loss: 1.5\nTest set: Average loss: 2, Accuracy: 9100/10000 (91%)\n",
           "Epoch 1/10\n----\ntrain Loss: 1.5 Acc: 0.1\nval Loss: 2 Acc: 0.91\n",
       }) {
    EXPECT_EQ(Read(text), "1:1.5/a0.91/t2") << text;
  }
  EXPECT_THAT(Read("Epoch 1/2\n1/9 [>...] - ETA: 3s - loss: 9\b\b9/9 [====] - 2s 4ms/step - loss: 1.5 - val_loss: 2\n"),
              "1:1.5/t2/s2");
  EXPECT_THAT(Read("Epoch 1: 100%|##| 2/2 [00:02<00:00, 1it/s, loss=1.5]\n"),
              testing::StartsWith("1:1.5 warning log:1: the loss is a progress bar's"));
}

TEST(Import, TurnsEveryKindOfTimeIntoSecondsAnEpoch) {
  for (const char* text : {
           "epoch,loss,seconds\n1,1,90\n2,1,80\n3,1,100\n",
           "epoch,loss,time\n1,1,90\n2,1,170\n3,1,270\n",
           "epoch,loss,Elapsed\n1,1,0:01:30\n2,1,2:50\n3,1,4m 30s\n",
           "epoch;loss;time (ms)\n1;1;90.000,0\n2;1;80\u00a0000\n3;1;100.000\n",
           "Epoch 1 loss 1 (90s)\nEpoch 2 loss 1 seconds 80\nEpoch 3 loss 1 took 100 s\n",
           "Epoch 1 loss 1 epoch time: 1m 30s\nEpoch 2 loss 1 epoch time: 1 min 20 s\nEpoch 3 loss 1 epoch time: 100\n",
       }) {
    EXPECT_EQ(Read(text), "1:1/s90 2:1/s80 3:1/s100") << text;
  }
  const char* steps = "epoch,loss,time\n1,1,2\n1,1,3\n2,1,2\n2,1,1\n";
  EXPECT_THAT(Read(steps), testing::StartsWith("1:1 2:1 warning log:2: 'time' may be the time of an epoch, of a step"));
  EXPECT_EQ(Read(steps, WithColumn("step-seconds=time")), "1:1/s5 2:1/s3");
}

TEST(Import, FindsSeedsAndVariants) {
  EXPECT_EQ(Read("framework,seed,epoch,loss\na,1,1,5\nb,1,1,6\na,2,1,7\na,2,2,4\n"), "a#1 1:5 a#2 1:7 2:4 b#1 1:6");
  EXPECT_EQ(Read("run,epoch,loss\nre\u0301seau,1,5\nr\u00e9seau,2,4\nb,1,3\n"), "re\u0301seau 1:5 2:4 b 1:3");
  EXPECT_EQ(Read("rank,seed,epoch,loss\n0,40,1,1\n1,41,1,2\n"), "#40 1:1.5");
  EXPECT_EQ(Read("epoch,loss\n1,2\n", {}, "logs/ddp-Seed_17.csv"), "#17 1:2");
}

TEST(Import, LeavesOutRowsOfTotalsAndKeepsRunsWithSuchNames) {
  for (const char* text : {
           "epoch,loss\n1,2\n2,1\nTotal,3\n",
           "run,epoch,loss\na,1,2\na,2,1\nGrand Total,3,3\n",
           "loss,epoch,note\n2,1,\n1,2,best\n1.5,1.5,Average\n",
           "date,epoch,loss\n2024-01-01,1,2\n2024-01-02,2,1\nSUM,3,3\n",
       }) {
    EXPECT_THAT(Read(text), testing::StartsWith("1:2 2:1 warning log:4: this looks like a row of totals")) << text;
  }
  EXPECT_EQ(Read("run,epoch,loss\na,1,4\nA,2,3\nmean teacher,1,2\nmean teacher,2,1\n"),
            "a 1:4 2:3 mean teacher 1:2 2:1");
}

TEST(Import, ReadsWhatTrackersExport) {
  for (
      const char* text : {
          // MLflow, with Lightning's epoch as one more metric.
          "Run,Run ID,metric,step,timestamp,value\nx,1,train_loss,9,17,3\nx,1,train_loss,19,18,2\nx,1,epoch,9,17,0\n"
          "x,1,epoch,19,18,1\nx,1,val_acc,9,17,0.3\nx,1,val_acc,19,18,0.6\n",
          // Weights & Biases.
          "Step,best test-2 - epoch,best test-2 - train/loss,best test-2 - train/loss__MIN,best test-2 - val/acc\n"
          "5,0,3,1,0.3\n11,1,2,1,0.6\n",
          R"({"loss": {"0": 3, "1": 2}, "val_accuracy": {"0": 0.3, "1": 0.6}})",
          R"({"params": {"epochs": 2}, "history": {"loss": [3, 2], "accuracy": [0.9, 0.9], "val_accuracy": [30, 60]}})",
          R"({"train": [{"epoch": 1, "loss": 3}, {"epoch": 2, "loss": 2}],
               "val": [{"epoch": 1, "acc": 0.3}, {"epoch": 2, "acc": 0.6}]})",
          R"({"log_history": [{"epoch": 1, "loss": 3, "grad_norm": NaN}, {"epoch": 1, "eval_accuracy": 0.3},
               {"epoch": 2, "loss": 2}, {"epoch": 2, "eval_accuracy": 0.6},
               {"epoch": 2, "train_loss": 2.5, "train_runtime": 9}, {"epoch": 2, "eval_accuracy": 0.9}]})",
          R"({"kind": "train", "epoch": 1, "loss": 3}{"kind": "val", "epoch": 1, "acc": 0.3}
              {"kind": "train", "epoch": 2, "loss": 2}{"kind": "val", "epoch": 2, "acc": 0.6})",
          "acc|loss|epoch|train\n0.9|3|0|True\n0.3||0|False\n0.9|2|1|True\n0.6||1|False\n",
      }) {
    EXPECT_EQ(Read(text), "1:3/a0.3 2:2/a0.6") << text;
  }
  EXPECT_THAT(Read(R"({"loss": [3, 2], "acc": [1, 1], "val_acc": [0.6]})"),
              HasSubstr("it has 1 values and the loss has 2"));
}

TEST(Import, MakesEpochsOfSteps) {
  const LogOptions two = {.steps_per_epoch = 2};
  for (const char* text : {"step,loss\n1,4\n2,2\n3,3\n4,1\n", "iter,loss\n0,4\n1,2\n2,3\n3,1\n", "loss\n4\n2\n3\n1\n",
                           R"({"loss": [4, 2, 3, 1]})", "[1/4] loss 4\n[2/4] loss 2\n[3/4] loss 3\n[4/4] loss 1\n"}) {
    EXPECT_EQ(Read(text, two), "1:3 2:2") << text;
  }
  EXPECT_THAT(Read("step,loss\n1,4\n2,2\n1,3\n2,1\n", two), HasSubstr("log:4: the steps begin anew"));
  EXPECT_THAT(Read("tag,step,value\nloss,2,3\nloss,4,2\nval_acc,1,0.3\nval_acc,2,0.6\n", two),
              testing::StartsWith("1:3 2:2 warning log:4: every 'val_acc' falls into one epoch"));
}

TEST(Import, HoldsALongTableInLessThanFourTimesItsSize) {
  std::string text = "epoch,step,loss,val_loss,val_acc,seconds\n";
  text.reserve(12 << 20);
  for (int step = 0; step < 300000; ++step) {
    absl::StrAppend(&text, step / 30000, ",", step, ",0.", 100000 + step * 7919LL % 800000, ",1.23456,0.91234,", step,
                    "\n");
  }
  const auto peak_bytes = [] {
    rusage usage = {};
    getrusage(RUSAGE_SELF, &usage);
    return 1024 * usage.ru_maxrss;
  };
  const int64_t before = peak_bytes();
  ASSERT_OK(ImportLog("log", text, {}));
#ifndef NDEBUG_SANITIZER  // Sanitizers keep what is freed.
  EXPECT_LT(peak_bytes() - before, 4 * std::ssize(text));
#endif
  EXPECT_GT(before, 0);
}

TEST(Import, NamesTheLineAndTheCauseOfWhatIsUnclear) {
  for (const auto& [text, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {" \n", "error log is empty"},
           {"epoch,loss\n", "error log has no row with an epoch and a training loss"},
           {"epoch,val_loss\n1,2\n", "error log has no row with an epoch and a training loss"},
           {"epoch,loss\n1,2\n2,#DIV/0!\n", "error log:3: '#DIV/0!' in 'loss' is not a number"},
           {"epoch,loss\n1,1,5\n", "error log:2: this row has 3 fields and the header has 2"},
           {"epoch,loss\n1,\"1,500\"\n",
            "error log:2: '1,500' in 'loss' may have a decimal comma or a thousands comma"},
           {"epoch,loss\n1,\"2\n2,1\n", "error log:2: a quote opens here"},
           {"epoch,loss\n1,2\n,1\n", "error log:3: this row has a loss and no epoch"},
           {"epoch,loss\n1700000000,2\n", "error log:2: '1700000000' in 'epoch' can't be"},
           {"epoch,g_loss,d_loss\n1,2,3\n", "error log:2: both 'g_loss' and 'd_loss' could be the loss"},
           {"epoch,loss\n1,3\n2,2\n1,3\n", "error log:4: epoch 1 comes again after epoch 2"},
           {"Epoch 1 G loss 2 D loss 3\n", "error log:1: both 'g loss' and 'd loss' could be the loss"},
           {"Epoch 1 G: loss 2, D: loss 3\n", "error log:1: 'loss' has two values on this line"},
           {"epoch,optimizer,loss\n1,sgd,3\n1,adam,2\n",
            "error log:3: only 'optimizer' tells this row from the one above"},
           {"epoch,lr,loss\n1,0.1,3\n1,0.01,2\n", "error log:3: only 'lr' tells this row from the one above"},
           {"epoch,loss,time\n1,3,14:01:22\n2,2,14:02:22\n",
            "1:3 2:2 warning log:2: 'time' may be the time of an epoch"},
           {"epoch,loss\n0,3\nepoch,loss\n0,2\n", "error log:4: the table begins anew"},
           {"epoch,loss\n1,4\n2,3\n2,2\n3,1\n", "error log:3: epoch 2 has 2 losses, and most have one"},
           {"run,epoch,loss\na.,1,3\na,2,2\na,3,1\n", "error log:2: the run 'a.' has only epoch 1, which 'a' lacks"},
           {"step,loss\n1,3\n", "error log:2: this loss has a step and no epoch"},
           {"loss\n3\n2\n", "error log:2: this loss has neither an epoch nor a step"},
           {"loss 2\nEpoch 1 done\nloss 1\nEpoch 2 done\n",
            "error log:1: this loss comes before any line that names an epoch"},
           {"epoch,loss\n1,2\n2,n/a\n3,nan\n", "1:2 3:nan warning log:3: epoch 2 has no loss"},
           {"loss,val_loss\nn/a,3\n1,2\n", "2:1/t2 warning log:2: epoch 1 has no loss"},
           {"epoch,loss,lr\n1,2,1\n2,0.", "1:2 warning log:3: the last row is cut short"},
           {"{\"epoch\": 1, \"loss\": 2}\n{\"epoch\": 2, \"loss\": 0.", "1:2 warning log:2: this is not whole JSON"},
       }) {
    EXPECT_THAT(Read(text), testing::StartsWith(message));
  }
}

TEST(Import, TakesTheUsersWordOnWhatIsUnclear) {
  EXPECT_EQ(Read("epoch,g_loss,d_loss\n1,2,3\n", WithColumn("loss=D Loss")), "1:3");
  EXPECT_EQ(Read("epoch,损失,备注\n1,2,3\n", WithColumn("loss=损失")), "1:2");
  EXPECT_EQ(Read("epoch,loss\n1,2\n", WithColumn("loss=typo")), "1:2 warning log has no 'typo', which --column names.");
  EXPECT_EQ(Read("epoch,loss\n1,3\n2,2\n1,5\n", {.rows = RowRule::kLast}), "1:5 2:2");
  EXPECT_EQ(Read("epoch,loss\n1,3\n2,2\n1,5\n", {.rows = RowRule::kMean}), "1:4 2:2");
  EXPECT_EQ(Read("pass 0 -> 1.5 in 3s\n", {.pattern = R"(pass (?P<epoch>\d+) -> (?<loss>\S+) in (?<seconds>\S+))"}),
            "1:1.5/s3");
  EXPECT_EQ(Read("pass 1 -> 1.5\n", {.pattern = R"(pass (\d+) -> (\S+))"}), "1:1.5");
  EXPECT_THAT(Read("x", {.pattern = "(?<epoch>x)"}), HasSubstr("no group named loss"));
  EXPECT_THAT(Read("x", {.pattern = "("}), HasSubstr("--pattern can't be used"));
  EXPECT_THAT(Vocabulary().Explain("cost=x"), FailsWith("The roles are epoch, loss"));
}

TEST(Import, ADamagedLogGivesAnErrorOrEpochsInOrder) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 3000; ++round) {
    std::string text(kOneCurve[random() % std::size(kOneCurve)]);
    for (int edits = 0; edits < 3; ++edits)
      text.replace(random() % text.size(), random() % 3, 1 + random() % 2, text[random() % text.size()]);
    ASSERT_NO_FATAL_FAILURE(AssertAnErrorOrEpochsInOrder(text, {}));
  }
}

}  // namespace
}  // namespace lockstep::analysis
