#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/testing.h"
#include "experiments/config/config_file.h"
#include "experiments/run/run_record.h"
#include "tools/cli/compare/compare_command.h"
#include "trainers/record/tensorboard/event_writer.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;
using Flags = std::map<std::string, std::vector<std::string>>;

class CompareTest : public testing::Test {
 protected:
  void SetUp() override { fs::current_path(ScratchFolder()); }

  static void Write(const fs::path& path, std::string_view text) {
    ASSERT_OK(MakeFolders(fs::absolute(path).parent_path()));
    ASSERT_OK(AppendToFile(path, text));
  }

  // Its loss falls from 6 by one an epoch.
  static void WriteRun(const fs::path& folder, const Config& config, const std::string& status = "finished") {
    Write(folder / trainers::kConfigFile, ToToml(config));
    Write(folder / trainers::kSummaryFile, trainers::SummaryJson({.status = status, .weights_sha256 = "ab"}));
    for (int epoch = 1; epoch <= 5; ++epoch) {
      Write(folder / trainers::kMetricsFile,
            trainers::EpochLine(
                {.epoch = epoch, .loss = 7.0 - epoch, .seconds = 2, .wait_seconds = 0.5, .test_accuracy = 0.5}));
    }
  }

  static absl::Status Compare(const std::vector<std::string>& paths, Flags flags = {}) {
    flags.try_emplace("out", std::vector<std::string>{"out"});
    return CompareCommand().run({paths, flags}).status();
  }

  static std::string Output(const fs::path& name) { return ReadFile("out" / name).value(); }

  // Each variant's name and number of seeds.
  static std::string Variants() {
    std::istringstream rows(Output("report.csv"));
    std::string all;
    std::string row;
    for (std::getline(rows, row); std::getline(rows, row);) all += row.substr(0, row.find("\",") + 3) + " ";
    return all;
  }
};

TEST_F(CompareTest, ReportsOnRunFolders) {
  WriteRun("ddp", {});
  WriteRun("it's", {.strategy = "horovod"}, "interrupted");
  ASSERT_OK(Compare({"ddp/", "it's"}));
  std::string json = Output("report.json");
  std::erase_if(json, [](char c) { return c == ' ' || c == '\n'; });
  for (const char* part : {R"({"format_version":1,)", R"("name":"ddp")", R"("loss":[6.0,5.0,4.0,3.0,2.0])",
                           R"("drop_rate":1.0)", R"("wait_share":0.25)", R"("outcome":"samebits")",
                           R"("strategy":{"baseline":"ddp","value":"horovod")", "it'shasnotfinished"}) {
    EXPECT_THAT(json, HasSubstr(part));
  }
  EXPECT_THAT(Output("report_epochs.csv"), HasSubstr("\n\"ddp\",2,1,5,,,0.5,,,,2,4\n"));
  const std::string page = Output("report.html");
  EXPECT_LT(page.find("<b>same bits</b>"), page.find("first five epochs"));
  EXPECT_THAT(page, HasSubstr("it&#39;\\&#39;&#39;s/config.toml&#39;</pre>"));
  EXPECT_THAT(Output("time_split.svg"), HasSubstr("2.00 s, 25% waiting"));
}

TEST_F(CompareTest, SaysEverywhereWhatIsEqualByConstructionAndWhoseTheStrategiesAre) {
  WriteRun("ddp", {});
  WriteRun("horovod", {.strategy = "horovod", .comm = "mpi", .processes = 2});
  testing::internal::CaptureStdout();
  const absl::Status status = Compare({"ddp", "horovod"});
  const std::string terminal = testing::internal::GetCapturedStdout();
  ASSERT_OK(status);
  for (std::string text : {terminal, Output("report.html")}) {
    absl::RemoveExtraAsciiWhitespace(&text);
    EXPECT_THAT(text, HasSubstr("Equal by construction"));
    EXPECT_THAT(text, HasSubstr("not those of the real tools"));
  }
  EXPECT_THAT(Output("report.html"), HasSubstr("<b>same bits</b>, by construction"));
  EXPECT_THAT(Output("report.json"), HasSubstr(R"("equal_by_construction": true)"));
  EXPECT_THAT(Output("report.json"), HasSubstr("not those of the real tools"));
}

TEST_F(CompareTest, NamesAndGroupsItsInputs) {
  Write("a/log.csv", "epoch,loss\n1,1\n");
  Write("b/log.csv", "epoch,loss\n1,2\n");
  Write("h-seed1.txt", "Epoch 1 loss 3\n");
  Write("h-seed2.txt", "Epoch 1 loss 4\n");
  ASSERT_OK(Compare({"a/log.csv", "h-seed2.txt", "b/log.csv", "b/log.csv"},
                    {{"group", {"hvd=h-*.txt"}}, {"baseline", {"hvd"}}}));
  EXPECT_EQ(Variants(), R"csv("hvd",2 "a/log",1 "b/log",1 "b/log (2)",1 )csv");
}

TEST_F(CompareTest, PrintsTheLineThatEachFigureCameFrom) {
  Write("a.log", "start\nstep 1 loss 3\nstep 2 loss 1\nstep 2 val acc 0.5\n");
  testing::internal::CaptureStdout();
  const absl::Status status = Compare({"a.log"}, {{"steps-per-epoch", {"2"}}});
  EXPECT_THAT(testing::internal::GetCapturedStdout(),
              HasSubstr("\n  loss, line 2: step 1 loss 3\n  accuracy, line 4: step 2 val acc 0.5\n"));
  ASSERT_OK(status);
  EXPECT_THAT(Output("report.json"), HasSubstr(R"("text": "step 2 val acc 0.5")"));
  EXPECT_THAT(Compare({"a.log"}, {{"steps-per-epoch", {"0"}}}), FailsWith("at least 1, not '0'"));
}

TEST_F(CompareTest, ReadsTensorBoardEventsAsKerasLaysThemOut) {
  for (const auto& [folder, scale] : {std::pair("fit/train", 1.0), {"fit/validation", 0.5}}) {
    ASSERT_OK_AND_ASSIGN(trainers::EventWriter writer, trainers::EventWriter::Open(folder));
    for (int epoch = 0; epoch < 2; ++epoch) {
      writer.AddScalar("batch_loss", 50 + 100 * epoch, 9);
      writer.AddScalar("epoch_loss", epoch, scale * (3 - epoch));
      writer.AddScalar("epoch_accuracy", epoch, scale * (0.6 + 0.2 * epoch));
    }
    ASSERT_OK(writer.Flush());
  }
  ASSERT_OK(Compare({"fit"}));
  EXPECT_THAT(Output("report_epochs.csv"), HasSubstr("\n\"fit\",2,1,2,,,0.4,,,1,"));
  EXPECT_THAT(Compare({fs::directory_iterator("fit/validation")->path()}),
              FailsWith("no scalar that is a training loss"));
}

TEST_F(CompareTest, ReadsTheEventsThatTensorboardXNestsAndNoOtherRuns) {
  for (const auto& [folder, loss] : {std::pair("a/Loss/train", 3), {"a/Loss/val", 5}, {"a/older", 9}}) {
    ASSERT_OK_AND_ASSIGN(trainers::EventWriter writer, trainers::EventWriter::Open(folder));
    writer.AddScalar("Loss", 1, loss);
    ASSERT_OK(writer.Flush());
  }
  ASSERT_OK(trainers::EventWriter::Open("a"));
  ASSERT_OK(Compare({"a"}, {{"steps-per-epoch", {"1"}}}));
  EXPECT_THAT(Output("report_epochs.csv"), HasSubstr("\n\"a\",1,1,3,,,,,,5,"));
}

TEST_F(CompareTest, RedrawsAReportFromBareLogsWithoutTimes) {
  for (const auto& [name, first] :
       {std::pair("a-seed0", 2.0), {"a-seed100", 2.2}, {"a-seed200", 2.4}, {"b-seed0", 2.1}}) {
    Write(absl::StrCat(name, ".jsonl"),
          absl::StrCat(R"({"epoch":1,"steps":196,"loss":)", first, R"(,"test_accuracy":0.3})"));
  }
  ASSERT_OK(Compare({}, {{"group", {"a=a-*.jsonl", "b=b-*.jsonl"}}}));
  EXPECT_EQ(Variants(), R"csv("a",3 "b",1 )csv");
  EXPECT_THAT(Output("report.html"), HasSubstr("2.100 lies among them"));
  EXPECT_FALSE(fs::exists("out/loss_by_seconds.svg"));
}

TEST_F(CompareTest, KeepsNamesAsText) {
  const std::string name = "=1+<b>\"&\xff\n$0";
  Write(name + ".csv", "epoch,loss,seconds\n1,1,1\n");
  ASSERT_OK(Compare({name + ".csv", name + ".csv"}));
  EXPECT_THAT(Output("report.csv"), HasSubstr("\n\"'=1+<b>\"\"& $0\","));
  for (const char* file : {"report.html", "loss_by_epoch.svg", "time_split.svg"}) {
    EXPECT_THAT(Output(file), HasSubstr("=1+&lt;b&gt;&quot;&amp; $0")) << file;
    EXPECT_THAT(Output(file), Not(HasSubstr("+<b>"))) << file;
  }
}

TEST_F(CompareTest, DrawsAnyLosses) {
  for (const char* rows : {"1,0,0\n", "1,5,1\n2,5,1\n", "1,nan,1\n", "1,1e308,1\n2,-1e308,1\n",
                           "1,1e-300,1\n9000000,1e300,1\n", "7,1,1\n8,inf,1\n"}) {
    ASSERT_OK(WriteFileAtomically("odd.csv", absl::StrCat("epoch,loss,seconds\n", rows)));
    ASSERT_OK(Compare({"odd.csv", "odd.csv"}));
    const std::string page = Output("report.html");
    const std::string drawn = page.substr(0, page.find("<pre>"));  // Below, it quotes the log.
    for (const char* broken : {"\"nan", "nan,", ",nan", "\"inf", "nan%"})
      EXPECT_THAT(drawn, Not(HasSubstr(broken))) << rows;
  }
}

TEST_F(CompareTest, RefusesBadInputAndLosesNothing) {
  const std::string log = "epoch,loss\n1,1\n";
  Write("out/report.csv", log);
  Write("a.csv", log);
  EXPECT_THAT(Compare({}), FailsWith("nothing to compare"));
  EXPECT_THAT(Compare({"gone.csv"}), FailsWith("can't read gone.csv"));
  EXPECT_THAT(Compare({"out"}), FailsWith("holds neither a run"));
  EXPECT_THAT(Compare({"out/report.csv"}), FailsWith("would overwrite out/report.csv"));
  EXPECT_THAT(Compare({"a.csv"}, {{"margin", {"5"}}}), FailsWith("Write 5% or 0.05"));
  EXPECT_THAT(Compare({"a.csv"}, {{"baseline", {"b"}}}), FailsWith("The variants are 'a'"));
  EXPECT_THAT(Compare({}, {{"group", {"x=*.tsv"}}}), FailsWith("matches no file"));
  EXPECT_THAT(Compare({}, {{"group", {"x=a.csv", "y=*.csv"}}}), FailsWith("is in the groups 'x' and 'y'"));
  EXPECT_EQ(Output("report.csv"), log);
  EXPECT_EQ(CompareCommand().error_status, 2);
}

}  // namespace
}  // namespace lockstep::tools
