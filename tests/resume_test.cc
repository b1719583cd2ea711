// However a run is stopped, resuming it ends in the result of one that never was.

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include "base/files.h"
#include "base/testing.h"
#include "experiments/run/run_record.h"
#include "tests/program.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

// With a checkpoint every other step, much of its time goes into writing them.
constexpr char kMlp[] = R"(
epochs = 3
batch_size = 12
dropout = 0.2
crop_padding = 1
optimizer = 'adamw'
lr = 0.001
warmup_epochs = 1
checkpoint_every = 2
)";
constexpr int kSteps = 3 * 42;

class Resume : public testing::Test {
 protected:
  static std::string Unbroken(const std::string& settings = kMlp) {
    static std::map<std::string, std::string> results;
    if (!results.contains(settings)) {
      const fs::path folder = FolderWithExperiment(settings);
      Lockstep({"train", "experiment.toml", "--out=run", "--processes=1", "--checkpoint-every=0"}, folder);
      results[settings] = ResultOf(folder / "run");
    }
    return results[settings];
  }

  Program Start(const Words& flags) const { return {Words{"train", "experiment.toml", "--out=run"} + flags, folder_}; }
  Outcome GoOn(const Words& flags = {}) const { return Lockstep(Words{"train", "--resume=run"} + flags, folder_); }
  bool Reaches(const Program& program, int64_t step) const {
    return program.RunsUntil([&] { return CountLines(folder_ / "run/steps.jsonl") >= step; });
  }
  void ExpectUnbroken(const Outcome& last, const std::string& settings = kMlp) const {
    ASSERT_EQ(last.status, 0) << last.output;
    EXPECT_EQ(ResultOf(folder_ / "run"), Unbroken(settings));
  }

  fs::path folder_ = FolderWithExperiment(kMlp);
};

TEST_F(Resume, AfterKillsAtRandomMoments) {
  const char* asked = std::getenv("LOCKSTEP_KILLS");
  const int wanted = asked == nullptr ? 5 : std::stoi(asked);
  std::mt19937 random(6);  // NOLINT(bugprone-random-generator-seed)
  const auto placement = [&]() -> Words {
    return {absl::StrCat("--processes=", 1 + random() % 4), "--comm=" + Plugins()[random() % Plugins().size()],
            random() % 2 == 0 ? "--strategy=ddp" : "--strategy=horovod"};
  };
  int kills = 0, in_a_write = 0, runs = 0;
  for (; kills < wanted; ++runs, fs::remove_all(folder_ / "run")) {
    for (int64_t step = random() % 30; step < kSteps - 10 && kills < wanted; step += random() % 30) {
      const bool begun = trainers::IsRunFolder(folder_ / "run");
      const Program program = Start(placement() + (begun ? Words{"--resume=run"} : Words{}));
      ASSERT_TRUE(Reaches(program, std::max(step, CountLines(folder_ / "run/steps.jsonl") + 1)))
          << program.Wait().output;
      usleep(random() % 8000);
      // The launcher alone, everything at once, or one worker.
      std::vector<pid_t> victims = program.Children();
      victims.insert(victims.end(), {program.pid(), -program.pid()});
      kill(victims[random() % victims.size()], SIGKILL);
      if (program.Wait().status == 0) break;
      ++kills;
      for (const fs::path& file : fs::directory_iterator(folder_ / "run/checkpoints"))
        in_a_write += file.extension() == ".part";
      if (CountLines(folder_ / "run/steps.jsonl") >= kSteps - 10) break;
    }
    ExpectUnbroken(GoOn(placement()));
  }
  printf("%d kills in %d runs, %d of them within a checkpoint's write\n", kills, runs, in_a_write);
}

TEST_F(Resume, AfterASignalToAnyProcess) {
  const Program first = Start({"--processes=2", "--comm=mpi", "--checkpoint-every=0"});
  ASSERT_TRUE(Reaches(first, 1));
  kill(-first.pid(), SIGINT);
  const Outcome interrupted = first.Wait();
  EXPECT_EQ(interrupted.status, 130);
  EXPECT_THAT(interrupted.output, HasSubstr("--resume=run"));
  EXPECT_EQ(experiments::ReadRun(folder_ / "run").value().summary.status, "interrupted");

  const int64_t stopped_at = CountLines(folder_ / "run/steps.jsonl");
  const Program second = Start({"--resume=run", "--processes=3", "--checkpoint-every=1"});
  ASSERT_TRUE(Reaches(second, stopped_at + 1));
  kill(second.Children().at(2), SIGTERM);
  const Outcome terminated = second.Wait();
  EXPECT_EQ(terminated.status, 143);
  EXPECT_THAT(terminated.output, HasSubstr(absl::StrCat("after step ", stopped_at, "\n")));
  ExpectUnbroken(GoOn({"--processes=1"}));
}

TEST_F(Resume, ByItselfWithMaxRestarts) {
  const Program program({"train", "experiment.toml", "--processes=2", "--max-restarts=1"}, folder_);
  const auto run = [&] {
    return fs::exists(folder_ / "runs") && !fs::is_empty(folder_ / "runs")
               ? fs::directory_iterator(folder_ / "runs")->path()
               : "";
  };
  ASSERT_TRUE(program.RunsUntil([&] { return CountLines(run() / "steps.jsonl") >= 10; }));
  kill(program.Children().at(1), SIGKILL);
  const Outcome outcome = program.Wait();
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("rank "), HasSubstr("resuming runs/experiment-")));
  fs::rename(run(), folder_ / "run");
  EXPECT_TRUE(fs::is_empty(folder_ / "runs"));
  ExpectUnbroken(outcome);
}

TEST_F(Resume, ExtendsARunWithEachReplicasOwnBuffers) {
  const std::string settings =
      "model = 'resnet18'\nreplicas = 2\nbatch_size = 4\nsteps_per_epoch = 1\nstrategy = 'horovod'\nmomentum = "
      "0.9\neval = false";
  folder_ = FolderWithExperiment(settings);
  ASSERT_EQ(Start({"--epochs=1", "--processes=1"}).Wait().status, 0);
  ExpectUnbroken(GoOn({"--epochs=2", "--processes=2"}), settings);
}

TEST_F(Resume, PastADamagedCheckpointButNotWithOtherMathematics) {
  ASSERT_EQ(Start({"--epochs=2", "--processes=1"}).Wait().status, 0);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "run/checkpoints"), {}), 3);
  const std::string before = ResultOf(folder_ / "run");
  EXPECT_THAT(GoOn({"--lr=0.5"}).output, HasSubstr("can't resume with lr = 0.5"));
  EXPECT_THAT(GoOn({"--epochs=1"}).output, HasSubstr("the run is past that"));
  EXPECT_THAT(Start({"--processes=1"}).Wait().output, HasSubstr("already holds a run"));
  EXPECT_EQ(ResultOf(folder_ / "run"), before);

  fs::resize_file(folder_ / "run/checkpoints/step-000000000084.safetensors", 5000);
  const Outcome outcome = GoOn({"--epochs=3"});
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("84.safetensors is cut short"), HasSubstr("after step 82")));
  ExpectUnbroken(outcome);
}

TEST_F(Resume, NotFromAnotherRunsCheckpoint) {
  ASSERT_EQ(Start({"--epochs=1", "--processes=1", "--steps-per-epoch=2"}).Wait().status, 0);
  ASSERT_EQ(Start({"--epochs=1", "--processes=1", "--steps-per-epoch=2", "--seed=1", "--out=other"}).Wait().status, 0);
  const std::string file = "checkpoints/step-000000000002.safetensors";
  fs::rename(folder_ / "other" / file, folder_ / "run" / file);
  const Outcome outcome = GoOn({"--epochs=2"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.output, HasSubstr(file + " is a checkpoint of another run"));
}

TEST_F(Resume, LosesNothingWhenCheckpointsWereDeleted) {
  ASSERT_EQ(Start({"--epochs=2", "--processes=1", "--checkpoint-every=0"}).Wait().status, 0);
  const std::string result = ResultOf(folder_ / "run"), metrics = ReadFile(folder_ / "run/metrics.jsonl").value();
  fs::remove(folder_ / "run/checkpoints/step-000000000084.safetensors");
  EXPECT_THAT(GoOn({"--epochs=1"}).output, HasSubstr("the run is past that"));
  fs::remove_all(folder_ / "run/checkpoints");
  const Outcome same = GoOn(), longer = GoOn({"--epochs=3"});
  EXPECT_EQ(same.status, 0);
  EXPECT_THAT(same.output, HasSubstr("run is already finished"));
  EXPECT_EQ(longer.status, 2);
  EXPECT_THAT(longer.output, HasSubstr("--init=run/model.safetensors"));
  EXPECT_EQ(ResultOf(folder_ / "run"), result);
  EXPECT_EQ(ReadFile(folder_ / "run/metrics.jsonl").value(), metrics);

  experiments::Summary summary = experiments::ReadRun(folder_ / "run").value().summary;
  summary.status = "interrupted";
  ASSERT_OK(WriteFileAtomically(folder_ / "run/summary.json", trainers::SummaryJson(summary)));
  ExpectUnbroken(GoOn({"--epochs=3"}));
  EXPECT_EQ(ReadFile(folder_ / "run/metrics.jsonl.old").value(), metrics);
}

TEST_F(Resume, WithLogsThatWereCutShort) {
  const Words flags = {"--processes=1", "--steps-per-epoch=5"};
  ASSERT_EQ(Start(flags + Words{"--epochs=4", "--out=whole"}).Wait().status, 0);
  ASSERT_EQ(Start(flags + Words{"--epochs=2"}).Wait().status, 0);
  fs::resize_file(folder_ / "run/steps.jsonl", ReadFile(folder_ / "run/steps.jsonl").value().find("\"step\":8") + 9);
  fs::remove(folder_ / "run/metrics.jsonl");
  EXPECT_THAT(GoOn({"--epochs=3"}).output, AllOf(HasSubstr("lack steps 8 to 10"), HasSubstr("lack epochs 1 to 2")));
  EXPECT_THAT(GoOn({"--epochs=4"}).output, testing::Not(HasSubstr("cut short")));
  EXPECT_EQ(CountLines(folder_ / "run/steps.jsonl"), 17);
  EXPECT_EQ(CountLines(folder_ / "run/metrics.jsonl"), 2);
  const Outcome diff = Lockstep({"diff", "run", "whole"}, folder_);
  EXPECT_EQ(diff.status, 0);
  EXPECT_THAT(diff.output, AllOf(HasSubstr("same bits: 17 steps"), HasSubstr("a log lacks them: 3 steps")));
}

TEST_F(Resume, ByOneCommandLineForEveryAttempt) {
  const Words flags = {"--continue", "--processes=2", "--checkpoint-every=0"};
  const Program first = Start(flags);
  ASSERT_TRUE(Reaches(first, 1));
  kill(-first.pid(), SIGKILL);
  first.Wait();
  fs::remove_all(folder_ / "run/checkpoints");  // As if it had died before the first.
  ExpectUnbroken(Start(flags).Wait());
  const Outcome again = Start(flags).Wait();
  ExpectUnbroken(again);
  EXPECT_THAT(again.output, testing::MatchesRegex("run is already finished[^\n]*\n"));
  EXPECT_THAT(Start(flags + Words{"--lr=0.5"}).Wait().output, HasSubstr("can't resume with lr = 0.5"));

  const Words other = {"--continue", "--processes=1", "--steps-per-epoch=1", "--out=other"};
  ASSERT_EQ(Start(other + Words{"--seed=1"}).Wait().status, 0);
  EXPECT_THAT(Start(other).Wait().output, HasSubstr("can't resume with seed = 0"));
}

TEST_F(Resume, NotWhileTheRunIsAlive) {
  const Program program = Start({"--processes=1"});
  ASSERT_TRUE(Reaches(program, 1));
  kill(program.pid(), SIGSTOP);
  const Outcome second = GoOn();
  kill(program.pid(), SIGCONT);
  EXPECT_NE(second.status, 0);
  EXPECT_THAT(second.output, HasSubstr("another run is writing to run"));
  ExpectUnbroken(program.Wait());
}

TEST_F(Resume, AfterACheckpointCouldNotBeWritten) {
  ASSERT_EQ(Start({"--epochs=1", "--processes=1"}).Wait().status, 0);
  const Outcome full = Program({"train", "--resume=run", "--epochs=3"}, folder_, [] {
                         const rlimit limit{100'000, 100'000};
                         setrlimit(RLIMIT_FSIZE, &limit);
                       }).Wait();
  EXPECT_EQ(full.status, 2);
  EXPECT_THAT(full.output, HasSubstr("error: can't write run/checkpoints/step-000000000044.safetensors"));
  ExpectUnbroken(GoOn());
}

// Written by the release that brought format version 1. Another CPU rounds differently, hence the tolerance.
TEST_F(Resume, OpensARunOfFormatVersion1) {
  fs::create_directories(folder_ / "run/checkpoints");
  const fs::path fixture = "tests/run_v1";
  for (const fs::path& file : fs::recursive_directory_iterator(fixture)) {
    if (!fs::is_regular_file(file)) continue;

    ASSERT_OK(WriteFileAtomically(folder_ / "run" / file.lexically_relative(fixture), ReadFile(file).value()));
  }
  EXPECT_EQ(Lockstep({"diff", "run", "run"}, folder_).status, 0);
  EXPECT_THAT(Lockstep({"eval", "run"}, folder_).output, HasSubstr("500 test images"));
  ASSERT_EQ(Lockstep({"train", "run/config.toml", "--epochs=2", "--out=fresh"}, folder_).status, 0);
  const Outcome outcome = GoOn({"--epochs=2"});
  EXPECT_THAT(outcome.output, HasSubstr("after step 4"));
  EXPECT_THAT(trainers::ReadStepLosses(folder_ / "run").value(),
              testing::Pointwise(testing::DoubleNear(1e-5), trainers::ReadStepLosses(folder_ / "fresh").value()));
}

}  // namespace
}  // namespace lockstep::tools
