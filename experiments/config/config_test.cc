#include "base/testing.h"
#include "experiments/config/config_file.h"
#include "trainers/settings/settings.h"

namespace lockstep::experiments {
namespace {

absl::StatusOr<Config> Parse(std::string_view text) { return ParseConfig(text, "a.toml"); }

TEST(Config, ComesBackFromItsOwnToml) {
  const Config config{
      .seed = 4294967295, .lr = 0.1 + 0.2, .epsilon = 1e-30, .scale_lr = true, .name = "a \"b\"\\\n\tü"};
  ASSERT_OK_AND_ASSIGN(const Config parsed, Parse(ToToml(config)));
  EXPECT_EQ(parsed, config);
}

TEST(Config, ReadsFilesAsEditorsSaveThem) {
  ASSERT_OK_AND_ASSIGN(const Config config, Parse("\xEF\xBB\xBF"
                                                  "batch-size = 8\r\nlr = 1\r\nepochs = 2.0\r\nseed = '7'"));
  EXPECT_EQ(config, (Config{.batch_size = 8, .epochs = 2, .seed = 7, .lr = 1}));
}

TEST(Config, ReadsUtf16InEitherByteOrder) {
  std::u16string wide = u"\ufeffname = 'ü'\r\nepochs = 2\r\n";
  for (int order = 0; order < 2; ++order) {
    ASSERT_OK_AND_ASSIGN(const Config config, Parse({reinterpret_cast<const char*>(wide.data()), 2 * wide.size()}));
    EXPECT_EQ(config, (Config{.epochs = 2, .name = "ü"}));
    for (char16_t& unit : wide) unit = unit << 8 | unit >> 8;
  }
}

TEST(Config, RefusesBrokenUtf16) {
  const auto parse = [](const std::u16string& wide, size_t bytes_cut) {
    return Parse({reinterpret_cast<const char*>(wide.data()), 2 * wide.size() - bytes_cut});
  };
  EXPECT_THAT(parse(u"\ufeffname = 'a\xD800'", 0), FailsWith("a.toml is not valid UTF-16LE"));
  EXPECT_THAT(parse(u"\ufeffepochs = 2  # Two", 1), FailsWith("a.toml is not valid UTF-16LE"));
}

TEST(Config, AFileFromBeforeArrayLayoutMeansAuto) {
  const Config config = {.dataset = "numpy"};
  std::string earlier = ToToml(config);
  const std::string line = "array_layout = \"auto\"\n";
  earlier.erase(earlier.find(line), line.size());
  ASSERT_OK_AND_ASSIGN(const Config parsed, Parse(earlier));
  EXPECT_THAT(Differences(parsed, config), testing::IsEmpty());
}

TEST(Config, ErrorsGiveTheLineAndTheCause) {
  EXPECT_THAT(Parse("\nepohcs = 3"), FailsWith("a.toml:2: there is no setting 'epohcs'. Did you mean 'epochs'?"));
  EXPECT_THAT(Parse("epochs = 0"), FailsWith("a.toml:1: epochs must be at least 1, not 0."));
  EXPECT_THAT(Parse("epochs = 1.5"), FailsWith("must be a whole number"));
  EXPECT_THAT(Parse("lr = nan"), FailsWith("lr must be a number"));
  EXPECT_THAT(Parse("lr = inf"), FailsWith("lr must be at most"));
  EXPECT_THAT(Parse("lr = [1]"), FailsWith("must be a single number"));
  EXPECT_THAT(Parse("strategy = 'horovd'"), FailsWith("Did you mean 'horovod'?"));
  EXPECT_THAT(Parse("lr = 0,1"), FailsWith("a.toml:1: this is not valid TOML"));
  EXPECT_THAT(Parse("batch_size = 1\nbatch-size = 2"), FailsWith("set twice"));
  EXPECT_THAT(Parse("\xEF\xBB\xBFname = 'caf\xE9'"), FailsWith("invalid utf-8"));
  EXPECT_THAT(Parse("[model]\nx = 1"), FailsWith("has no sections"));
  EXPECT_THAT(Parse(""), FailsWith("holds no settings"));
}

TEST(Config, TakesKeywordsInAnyLetterCaseAndLeavesNamesAlone) {
  ASSERT_OK_AND_ASSIGN(const Config config,
                       Parse("dataset = 'CIFAR10'\noptimizer = 'AdamW'\ncomm = 'MPI'\nname = 'Mine'\n"
                             "processes = 'Auto'\ninit = 'W.safetensors'\ndevice = 'CPU'"));
  EXPECT_EQ(config, (Config{.init = "W.safetensors",
                            .dataset = "cifar10",
                            .optimizer = "adamw",
                            .comm = "mpi",
                            .device = "cpu",
                            .name = "Mine"}));
  EXPECT_EQ(Parse("comm = 'MyPlugin'")->comm, "MyPlugin");
}

TEST(Config, NamesWhatIsHardToSee) {
  EXPECT_THAT(Parse("```toml\nlr = 1\n```"), FailsWith("Remove the code fence"));
  EXPECT_THAT(Parse("lr = 1\repochs = 2\r"), FailsWith("end in CR alone"));
  EXPECT_THAT(Parse("lr = 1\nepochs = 2\u00a0000"), FailsWith("no-break space"));
  EXPECT_THAT(Parse("name = \u201cmine\u201d"), FailsWith("curly quotes"));
  EXPECT_THAT(Parse("flip = True"), FailsWith("in lower case"));
}

std::string Repeated(std::string_view piece, int times) {
  std::string text;
  while (times-- > 0) text += piece;
  return text;
}

TEST(Config, RefusesWhatNestsTooDeepOrIsTooLarge) {
  constexpr int kDeep = 100000;
  for (const std::string& text : {
           Repeated("a.", kDeep) + "a = 1",
           "[" + Repeated("a.", kDeep) + "a]",
           "[[" + Repeated("'=' . ", kDeep) + "a]]",
           "x = {" + Repeated(R"("\",#".)", kDeep) + "a = 1}",
           "x = {y = '''a'''', " + Repeated("a.", kDeep) + "a = 1}",
       }) {
    EXPECT_THAT(Parse(text), FailsWith("a.toml:1: this has more than 8 parts")) << text.substr(0, 30);
  }
  EXPECT_THAT(Parse("x = " + Repeated("[", kDeep)), FailsWith("nested"));
  EXPECT_THAT(Parse("x = " + Repeated("{a.b.c.d.e.f.g.h = ", kDeep)), FailsWith("nested"));
  EXPECT_THAT(ReadConfig("/dev/zero"), FailsWith("/dev/zero is larger than 1 MiB"));
  EXPECT_OK(Parse("# ............\nname = 'a.b.c.d.e.f.g.h.i.j'"));
}

TEST(Config, AFileThatCannotBeReadIsBadInput) {
  for (const char* path : {"./gone.toml", "/"}) EXPECT_TRUE(absl::IsInvalidArgument(ReadConfig(path).status())) << path;
}

TEST(Config, RefusesCombinationsThatCannotWork) {
  EXPECT_OK(Validate({}));
  EXPECT_THAT(Validate({.processes = 5}), FailsWith("5 processes are more than the experiment's 4 replicas"));
  EXPECT_THAT(Validate({.sync_batchnorm = true, .processes = 2}), FailsWith("one replica a process"));
  EXPECT_THAT(Validate({.nesterov = true}), FailsWith("needs momentum"));
  EXPECT_THAT(Validate({.optimizer = "adamw", .momentum = 0.9}), FailsWith("belong to SGD"));
  EXPECT_THAT(Validate({.strategy = "horovod", .cuda_graph = true}), FailsWith("needs the ddp strategy"));
}

}  // namespace
}  // namespace lockstep::experiments
