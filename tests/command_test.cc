#include <algorithm>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/testing.h"
#include "experiments/run/run_record.h"
#include "tests/program.h"
#include "trainers/settings/settings.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

void ExpectOneError(const Outcome& outcome, const std::string& text) {
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.output, HasSubstr(text));
  EXPECT_EQ(std::vector<std::string>(absl::StrSplit(outcome.output, "error:")).size(), 2) << outcome.output;
}

TEST(Train, BadInputGetsOneMessageAndLeavesNoFolder) {
  const fs::path folder = FolderWithExperiment();
  for (const char* name :
       {"train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"}) {
    ASSERT_OK(WriteFileAtomically(folder / name, "<!DOCTYPE html><html>404</html>"));
  }
  const std::pair<Words, std::string> cases[] = {
      {{"--epocs=3"}, "Did you mean '--epochs'?"},
      {{"-lr", "1"}, "does not take '-lr'"},
      {{"--batch_size=0"}, "--batch-size must be at least 1, not 0"},
      {{"--lr"}, "--lr"},
      {{"--processes=5"}, "more than the experiment's 4 replicas"},
      {{"--comm=./none.so"}, "none.so"},
      {{"--comm=nccl"}, "--comm=gloo"},
      {{"--device=cuda"}, "--device=cpu"},
      {{"--processes=2", "--out=experiment.toml/x"}, "you can write to, with --out"},
      {{"--processes=1", "--out=."}, "is not empty"},
      {{"--processes=2", "--dataset=mnist", "--data-dir=."}, "ubyte"},
      {{"--processes=2", "--model=resnet18", "--batch-size=499"}, "a batch of one sample"},
      {{"--processes=1", "--classes=3"}, "the data has 10 classes"},
      {{"--processes=1", "--hidden=1000000", "--classes=1000000"}, "hidden = 1000000 and 1000000 classes needs"},
      {{"--replicas=1", "--sync-batchnorm"}, "none of Lockstep's BatchNorm layers"},
  };
  for (const auto& [flags, text] : cases)
    ExpectOneError(Lockstep(Words{"train", "experiment.toml"} + flags, folder), text);
  ExpectOneError(Lockstep({"trian"}), "Did you mean 'train'?");
  EXPECT_FALSE(fs::exists(folder / "runs"));
}

TEST(Train, ALossThatTurnsNanStopsAllRanksAndNamesTheStep) {
  const fs::path folder = FolderWithExperiment("lr = 1e30");
  ExpectOneError(Lockstep({"train", "experiment.toml", "--processes=3", "--out=run"}, folder),
                 "error: the loss became NaN at step 2 (epoch 1");
  EXPECT_EQ(experiments::ReadRun(folder / "run").value().summary.status, "failed");
}

TEST(Train, FailsWhenTheLastStepMakesTheWeightsInfinite) {
  const fs::path folder = FolderWithExperiment("\nepochs = 1\nsteps_per_epoch = 1\nlr = 1e38\nweight_decay = 1e9");
  ExpectOneError(Lockstep({"train", "experiment.toml", "--processes=2", "--out=run"}, folder),
                 "1.weight became NaN or infinite by step 1");
  EXPECT_EQ(experiments::ReadRun(folder / "run").value().summary.status, "failed");
  EXPECT_TRUE(fs::is_empty(folder / "run/checkpoints"));
}

TEST(Train, SaysItsGlobalBatchAndEffectiveLearningRate) {
  const fs::path folder = FolderWithExperiment("steps_per_epoch = 1\naccumulate = 2\nscale_lr = true\nprocesses = 1");
  EXPECT_THAT(Lockstep({"train", "experiment.toml"}, folder).output,
              HasSubstr("global batch 256, effective learning rate 0.04 (0.01 x 4 replicas)"));
}

TEST(BadInput, GivesEvalFetchAndDiffTheStatus2) {
  const fs::path folder = FolderWithExperiment("steps_per_epoch = 1\nprocesses = 1");
  ASSERT_EQ(Lockstep({"train", "experiment.toml", "--out=run"}, folder).status, 0);
  fs::copy(folder / "run", folder / "damaged");
  std::string weights = ReadFile(folder / "run/model.safetensors").value();
  weights.back() ^= 1;
  ASSERT_OK(WriteFileAtomically(folder / "damaged/model.safetensors", weights));
  const std::pair<Words, std::string> cases[] = {
      {{"eval", "nowhere"}, "nowhere"},
      {{"eval", "run", "--hidden=7"}, "does not fit the model"},
      {{"eval", "damaged"}, "damaged or was replaced"},
      {{"diff", "run", "damaged"}, "damaged or was replaced"},
      {{"fetch"}, "name an experiment"},
      {{"fetch", "mnits"}, "Did you mean 'mnist'?"},
  };
  for (const auto& [words, text] : cases) {
    const Outcome outcome = Lockstep(words, folder);
    ExpectOneError(outcome, text);
    EXPECT_EQ(outcome.status, 2) << outcome.output;
  }
}

TEST(Train, TwoRunsAtOnceKeepApartAndWriteWhereTheUserIs) {
  const fs::path folder = FolderWithExperiment();
  const Words words = {"BUILD_WORKING_DIRECTORY=" + folder.string(), "train", "experiment.toml", "--processes=2",
                       "--no-eval"};
  const Program first(words + Words{"--trace=trace.json", "--bucket-mb=0"}, "/"), second(words, "/");
  EXPECT_THAT(first.Wait().output,
              AllOf(HasSubstr("auto device: cpu"), HasSubstr("epoch 2/2  loss"), testing::Not(HasSubstr("\r"))));
  const Outcome outcome = second.Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  const std::vector<fs::path> runs(fs::directory_iterator(folder / "runs"), {});
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(ResultOf(runs[0]), ResultOf(runs[1]));
  const std::vector<experiments::EpochRecord> epochs = experiments::ReadRun(runs[0]).value().epochs;
  EXPECT_LT(epochs.at(1).loss, epochs.at(0).loss);
  const std::string trace = ReadFile(folder / "trace.json").value();
  for (const char* name :
       {"rank 1", "data", "forward", "backward", "gradient bucket 0 waits", "gradient bucket 3", "optimizer"}) {
    EXPECT_THAT(trace, HasSubstr(absl::StrCat("\"name\":\"", name, "\"")));
  }
  EXPECT_THAT(trace, HasSubstr(R"("name":"forward","pid":2,"tid":2,)")) << "Training is each rank's main thread.";
}

TEST(Gpus, AreFoundThroughTheDriver) {
  const auto with_driver = [](const std::string& fields) {
    return Words{"LD_LIBRARY_PATH=" + fs::absolute("trainers/device/fake_driver").string(), "FAKE_DRIVER=" + fields};
  };
  const fs::path folder = FolderWithExperiment();
  const Outcome doctor = Lockstep(with_driver("11080 0 2 70") + Words{"doctor", "--comm=./none.so"});
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.output, AllOf(HasSubstr("CUDA up to 11.8"),
                                   HasSubstr("Fake GPU 1, sm_70, 16 GiB, GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1")));
  // A CPU build says to rebuild, and a CUDA build that this driver is too old.
  ExpectOneError(Lockstep(with_driver("11080 0 2 70") + Words{"train", "experiment.toml"}, folder), "uild");
  ExpectOneError(Lockstep(with_driver("12090 803 0 0") + Words{"train", "experiment.toml"}, folder),
                 "cuInit failed with error 803: fake trouble");
  EXPECT_EQ(
      Lockstep(with_driver("11080 0 2 70") + Words{"train", "experiment.toml", "--device=cpu", "--processes=1"}, folder)
          .status,
      0);
}

TEST(Doctor, TriesEachPlugin) {
  const Outcome outcome = Lockstep({"doctor"});
  EXPECT_EQ(outcome.status, 0);
  for (const std::string& plugin : Plugins())
    EXPECT_THAT(outcome.output, HasSubstr(plugin + " adds up right across 2 processes"));
}

TEST(Fetch, ChecksAnExperimentsData) {
  const fs::path folder = FolderWithExperiment();
  EXPECT_THAT(Lockstep({"fetch", "experiment.toml"}, folder).output, HasSubstr("fashion-mnist-sample is ready"));
}

TEST(Settings, AreAllInTheHelpAndTheManual) {
  const std::string help = Lockstep({"train", "--help"}).output, manual = ReadFile("docs/settings.md").value();
  for (const Setting& setting : Settings()) {
    EXPECT_THAT(help, HasSubstr("--" + setting.flag()));
    EXPECT_NE(manual.find("`" + setting.key + "`"), std::string::npos) << setting.key;
  }
}

}  // namespace
}  // namespace lockstep::tools
