#include "experiments/study/study.h"

#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/testing.h"
#include "experiments/study/plan.h"

namespace lockstep::study {
namespace {

absl::StatusOr<Study> Parse(std::string_view text, const std::map<std::string, std::string>& flags = {}) {
  const std::filesystem::path folder = ScratchFolder();
  RETURN_IF_ERROR(AppendToFile(folder / "base.toml", "lr = 0.5\nepochs = 3\nseed = 7\n"));
  RETURN_IF_ERROR(AppendToFile(folder / "mine.toml", text));
  ASSIGN_OR_RETURN(Study study, ReadStudy(folder / "mine.toml"));
  RETURN_IF_ERROR(ApplyFlags(flags, study));
  return study;
}

std::string FoldersOf(const Study& study) {
  return absl::StrJoin(Plan(study), " ", [](std::string* out, const PlannedRun& run) { *out += run.folder; });
}

TEST(Study, LaysTheFileOverItsBaseAndFlagsOverBoth) {
  ASSERT_OK_AND_ASSIGN(
      const Study study,
      Parse("base = 'base.toml'\nepochs = 4\n[[variants]]\n[[variants]]\nlr = 0.25\n", {{"hidden", "9"}}));
  EXPECT_EQ(study.name, "mine");
  EXPECT_EQ(FoldersOf(study), "base/seed-7 lr-0.25/seed-7");
  EXPECT_EQ(Plan(study)[0].config, (Config{.hidden = 9, .epochs = 4, .seed = 7, .lr = 0.5, .name = "base"}));
  EXPECT_EQ(Plan(study)[1].config.lr, 0.25);
}

TEST(Study, InterleavesItsVariantsInFoldersOfTheirOwn) {
  ASSERT_OK_AND_ASSIGN(const Study study,
                       Parse("seeds = [0, 50]\nvariants = [{name = '../a'}, {name = 'a!'}, {name = '试', seed = 9}]"));
  EXPECT_EQ(FoldersOf(study), "a/seed-0 a-2/seed-0 unnamed/seed-9 a-2/seed-50 a/seed-50");
  EXPECT_FALSE(CloseSeedsWarning(study));
  EXPECT_TRUE(CloseSeedsWarning(*Parse("seeds = [5, 1]")));
}

TEST(Study, AFlagThatOverrulesAVariantNeverLeavesAFalseName) {
  const char* plugins = "variants = [{comm = 'gloo', optional = true}, {comm = 'mpi', optional = true}]";
  ASSERT_OK_AND_ASSIGN(const Study picked, Parse(plugins, {{"comm", "mpi"}, {"seed", "3"}}));
  EXPECT_EQ(FoldersOf(picked), "comm-mpi/seed-3");
  EXPECT_FALSE(picked.variants[0].optional);
  EXPECT_EQ(picked.notes.at(0), "Left out comm=gloo: with --comm=mpi it equals another variant.");
  ASSERT_OK_AND_ASSIGN(const Study other, Parse(plugins, {{"comm", "mine.so"}}));
  ASSERT_EQ(other.variants.size(), 1);
  EXPECT_EQ(other.variants[0].name, "comm=gloo with --comm=mine.so");
}

TEST(Study, NamesTheLineOfAMistake) {
  for (const auto& [text, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"lr = 1", "is not a study"},
           {"\nseeds = 3", "mine.toml:2: seeds must be a list"},
           {"seeds = []", "mine.toml:1: seeds must be a list"},
           {"seeds = [1, 1]", "mine.toml:1: seed 1 comes twice"},
           {"seeds = [-1]", "mine.toml:1: a seed must be at least 0"},
           {"seeds = [1]\nseed = 2", "both seed and seeds"},
           {"seeds = [1]\nbase = 'gone.toml'", "mine.toml:2: base: can't read"},
           {"[variants.a]\nlr = 1", "mine.toml:1: variants must be a list of sections"},
           {"[[variants]]\n[[variants]]\nstrategi = 'ddp'", "mine.toml:3: there is no setting 'strategi'"},
           {"[[variants]]\nname = 'a'\n[[variants]]\nname = 'a'", "mine.toml:3: two variants are called 'a'"},
           {"[[variants]]\nname = 'a'\nnesterov = true", "variant 'a': nesterov needs momentum"},
       }) {
    EXPECT_THAT(Parse(text), FailsWith(message)) << text;
  }
}

TEST(Study, TakesSeedsInQuotesAsItDoesOtherNumbers) { EXPECT_EQ(FoldersOf(*Parse("seeds = ['3']")), "base/seed-3"); }

TEST(Study, RefusesMoreSeedsOrVariantsThanItsLimits) {
  std::string seeds = "seeds = [", variants;
  for (int i = 0; i <= 1000; ++i) {
    absl::StrAppend(&seeds, i, ",");
    absl::StrAppend(&variants, "[[variants]]\nlr = ", i, "\n");
  }
  EXPECT_THAT(Parse(seeds + "]"), FailsWith("there are 1001 seeds, and the limit is 1000"));
  EXPECT_THAT(Parse(variants), FailsWith("there are 1001 variants, and the limit is 200"));
}

TEST(Study, ThePinnedOnesAreValid) {
  for (const auto& [name, runs] : {std::pair("quickstart", 9),
                                   {"resnet50_ddp_vs_horovod", 12},
                                   {"mlp_mnist_ddp_vs_horovod", 12},
                                   {"resnet50_plugins", 9},
                                   {"mlp_mnist_plugins", 9},
                                   {"mlp_mnist_scaling", 15}}) {
    ASSERT_OK_AND_ASSIGN(Study study, ReadStudy(absl::StrCat("experiments/", name, ".toml")));
    EXPECT_OK(ApplyFlags({}, study));
    EXPECT_EQ(std::ssize(Plan(study)), runs) << name;
    EXPECT_FALSE(CloseSeedsWarning(study)) << name;
  }
}

}  // namespace
}  // namespace lockstep::study
