#include <cmath>
#include <random>

#include "experiments/analysis/comparison.h"
#include "experiments/analysis/number_text.h"
#include "experiments/analysis/statistics.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace lockstep::analysis {
namespace {

using testing::Contains;
using testing::HasSubstr;

// The expected values are SciPy 1.18's, from t.interval, ttest_rel, ttest_1samp and ttest_ind(equal_var=False).
constexpr double kA[] = {0.812, 0.797, 0.845, 0.803, 0.828};
constexpr double kB[] = {0.801, 0.792, 0.826, 0.799, 0.811};
constexpr double kC[] = {0.91, 0.78, 0.86};
constexpr double kClose = 1e-12;

TEST(Statistics, MatchSciPy) {
  EXPECT_NEAR(EstimateMean(kA).interval->low, 0.7927477877645752, kClose);
  EXPECT_NEAR(EstimateMean(kA).interval->high, 0.8412522122354247, kClose);

  const Difference paired = Difference::Paired(kA, kB);
  EXPECT_NEAR(paired.PValue(), 0.02111982115959102, kClose);
  EXPECT_NEAR(paired.IntervalAt(0.025).low, -0.02182511415136685, kClose);
  EXPECT_NEAR(paired.EquivalencePValue({-0.02, 0.02}), 0.02217016910644671, kClose);

  const Difference welch = Difference::Welch(kA, kC);
  EXPECT_NEAR(welch.degrees_of_freedom, 2.21545866463008, kClose);
  EXPECT_NEAR(welch.PValue(), 0.4775327711163727, kClose);
  EXPECT_NEAR(welch.IntervalAt(0.05).high, 0.18552217925042572, kClose);
  EXPECT_NEAR(welch.EquivalencePValue({-0.1, 0.1}), 0.10723160235771015, kClose);
}

// Its loss in epoch e is level / e.
Run RunOf(std::optional<int64_t> seed, double level, double seconds = 1, int epochs = 6) {
  Run run = {.source = "somewhere", .seed = seed};
  for (int e = 1; e <= epochs; ++e) run.epochs.push_back({.number = e, .loss = level / e, .seconds = seconds});
  return run;
}

Variant VariantOf(const std::vector<double>& levels, int first_seed = 0, double seconds = 1) {
  Variant variant = {"v"};
  for (const double level : levels) variant.runs.push_back(RunOf(first_seed++, level, seconds));
  return variant;
}

Variant WithProvenance(Variant variant, const Provenance& provenance) {
  for (Run& run : variant.runs) run.provenance = provenance;
  return variant;
}

VariantResult Second(const Variant& a, const Variant& b, const Criteria& criteria = {}) {
  return Compare({a, b}, criteria, {}).results[1];
}

Verdict Convergence(const Variant& a, const Variant& b, const Criteria& criteria = {}) {
  return Second(a, b, criteria).verdicts->convergence;
}

TEST(Verdict, PairingSeesThroughTheScatterBetweenSeeds) {
  const Variant baseline = VariantOf({1, 2, 3});
  const Verdict paired = Convergence(baseline, VariantOf({0.8, 1.79, 2.81}));
  EXPECT_EQ(paired.outcome, Outcome::kBetter);
  EXPECT_NEAR(*paired.difference, -0.1, kClose);
  EXPECT_THAT(paired.explanation, HasSubstr("mean loss over epochs 1-5 is 10% lower (97.5% interval"));
  EXPECT_THAT(paired.explanation, HasSubstr("±2% (--margin)"));

  const Verdict unpaired = Convergence(baseline, VariantOf({0.8, 1.79, 2.81}, /*first_seed=*/10));
  EXPECT_EQ(unpaired.outcome, Outcome::kCantTell);
  EXPECT_FALSE(unpaired.test->paired);
}

TEST(Verdict, ARealDifferenceWithinTheMarginIsEquivalence) {
  const Variant baseline = VariantOf({1, 2, 3});
  const Variant slightly_worse = VariantOf({1.02, 2.021, 3.019});
  EXPECT_EQ(Convergence(baseline, slightly_worse).outcome, Outcome::kEquivalent);
  EXPECT_EQ(Convergence(baseline, slightly_worse, {.margin = 0.005}).outcome, Outcome::kWorse);
  EXPECT_EQ(Convergence(baseline, slightly_worse, {.metric = Metric::kDropRate, .margin = 0.005}).outcome,
            Outcome::kBetter);
}

TEST(Verdict, SameBitsTakeTheSameWeightsAndLeaveTimeToBeJudged) {
  const Variant baseline = WithProvenance(VariantOf({1, 2}), {.weights_sha256 = "aa"});
  const Verdicts same =
      *Second(baseline, WithProvenance(VariantOf({1, 2}, 0, /*seconds=*/1.5), {.weights_sha256 = "aa"})).verdicts;
  EXPECT_EQ(same.convergence.outcome, Outcome::kSameBits);
  EXPECT_EQ(same.time.outcome, Outcome::kWorse);
  EXPECT_NEAR(*same.time.difference, 0.5, kClose);
  EXPECT_EQ(Convergence(baseline, WithProvenance(baseline, {.weights_sha256 = "bb"})).outcome, Outcome::kEquivalent);
  EXPECT_EQ(Convergence(baseline, VariantOf({1, 2})).outcome, Outcome::kEquivalent);
}

TEST(Verdict, RerunsRanksAndCopiesAreNotSeeds) {
  const Variant baseline = VariantOf({1, 1.01, 0.99});
  for (const Variant& one_seed :
       {Variant{"reruns", {RunOf(0, 2), RunOf(0, 2.01), RunOf(0, 1.99)}},
        Variant{"ranks", {RunOf({}, 2), RunOf({}, 2.01), RunOf({}, 1.99)}}, VariantOf({2, 2, 2})}) {
    const Comparison comparison = Compare({baseline, one_seed}, {}, {});
    EXPECT_EQ(comparison.results[1].verdicts->convergence.outcome, Outcome::kCantTell) << one_seed.name;
    EXPECT_NEAR(comparison.results[1].summary.epochs[0].loss.mean, 2, kClose);
    EXPECT_THAT(comparison.warnings, Contains(HasSubstr("count as 1 seed")));
  }
}

TEST(Verdict, SaysHowManySeedsItWouldTake) {
  // A difference of one standard deviation takes 10 pairs for 80% power at 5%, by the usual tables.
  const Difference difference = {.mean = 1, .standard_error = 1 / std::sqrt(3), .degrees_of_freedom = 2, .count = 3};
  EXPECT_EQ(difference.CountNeeded({-0.1, 0.1}, 0.05, 100), 10);
  EXPECT_THAT(Convergence(VariantOf({1, 2, 3}), VariantOf({1, 2.2, 3.4})).explanation,
              HasSubstr("It would take about"));
}

TEST(Verdict, DivergenceIsNamedAndNotAveraged) {
  const Comparison comparison = Compare({VariantOf({1, 2}), VariantOf({NAN, INFINITY}), VariantOf({1, NAN})}, {}, {});
  EXPECT_EQ(comparison.results[1].verdicts->convergence.outcome, Outcome::kWorse);
  EXPECT_EQ(comparison.results[2].verdicts->convergence.outcome, Outcome::kCantTell);
  EXPECT_THAT(comparison.warnings, Contains(HasSubstr("diverged")));
  EXPECT_EQ(comparison.targets.loss, 0.334);
}

// The share of seeded studies in which `counts` holds of some verdict.
template <typename Counts>
double ShareOfStudies(int variants, int seeds, bool paired, double effect, const Criteria& criteria, Counts counts) {
  constexpr int kStudies = 2000;
  std::mt19937_64 random(variants * 100 + seeds);
  std::normal_distribution<double> noise(0, 0.03);
  int found = 0;
  for (int study = 0; study < kStudies; ++study) {
    std::vector<Variant> all(variants);
    for (int seed = 0; seed < seeds; ++seed) {
      const double shared = paired ? noise(random) : 0;
      for (int v = 0; v < variants; ++v) {
        const double level = 1 + shared + noise(random) + (v > 0 ? effect : 0);
        all[v].runs.push_back(RunOf(paired ? seed : 100 * v + seed, level, std::exp(5 * noise(random)), 1));
      }
    }
    found += std::ranges::any_of(Judge(all, criteria), counts) ? 1 : 0;
  }
  return static_cast<double>(found) / kStudies;
}

TEST(Simulation, EqualVariantsAreCalledDifferentInAboutOneStudyInTwenty) {
  const auto differs = [](const Verdicts& verdicts) {
    const auto called = [](const Verdict& v) { return v.outcome == Outcome::kBetter || v.outcome == Outcome::kWorse; };
    return called(verdicts.convergence) || called(verdicts.time);
  };
  for (const auto& [variants, seeds, paired] :
       {std::tuple(2, 2, true), {2, 3, true}, {4, 3, true}, {5, 10, true}, {3, 5, false}}) {
    // Margins so small that equivalence hides no false alarm. The bounds allow for the simulation's own scatter.
    const double share = ShareOfStudies(variants, seeds, paired, 0, {.margin = 1e-9, .time_margin = 1e-9}, differs);
    printf("%d variants, %d seeds: called different in %.1f%% of studies\n", variants, seeds, 100 * share);
    EXPECT_LT(share, 0.062);
    EXPECT_GT(share, 0.02);
  }
}

TEST(Simulation, ADifferenceAtTheMarginIsRarelyCalledEquivalentAndALargeOneIsFound) {
  const auto is = [](Outcome outcome) { return [=](const Verdicts& v) { return v.convergence.outcome == outcome; }; };
  EXPECT_LT(ShareOfStudies(2, 10, true, 0.05, {.margin = 0.05}, is(Outcome::kEquivalent)), 0.05);
  EXPECT_GT(ShareOfStudies(2, 5, true, 0.15, {}, is(Outcome::kWorse)), 0.95);
}

TEST(Summary, HasTheDropRateAndTheWayToATarget) {
  const Variant variant = {"v", {RunOf(0, 1, 2), RunOf(1, 3, 4)}};
  const Summary summary = Summarize(variant, {.loss = 0.5});
  EXPECT_NEAR(summary.drop_rate->mean, (2 - 0.4) / 4, kClose);
  EXPECT_EQ(summary.to_target_loss->epochs->mean, (2 + 6) / 2);
  EXPECT_EQ(summary.to_target_loss->seconds->mean, (2 * 2 + 6 * 4) / 2);
  EXPECT_EQ(summary.epochs[2].elapsed, 9);

  const Arrival partly = *Summarize(variant, {.loss = 0.2}).to_target_loss;
  EXPECT_EQ(partly.seeds, 1);
  EXPECT_FALSE(partly.epochs);
  EXPECT_FALSE(Summarize({"short", {RunOf(0, 1, 1, 4)}}, {}).drop_rate);
}

TEST(Comparison, NamesWhatDiffersAndWhatIsUnfair) {
  const auto on = [](const char* data, int processes) {
    const std::string count = std::to_string(processes);
    return Provenance{.settings = {{"replicas", {count}}, {"lr", {"0.1"}}},
                      .environment = {{"threads", count}, {"device", data}},
                      .data_digest = data,
                      .global_batch = 32 * processes,
                      .processes = processes};
  };
  const Variant baseline = WithProvenance(VariantOf({1}, 0, 3), on("a", 1));
  const VariantResult result = Second(baseline, WithProvenance(VariantOf({1}, 0, 1), on("b", 4)));
  ASSERT_EQ(result.changed_settings.size(), 1);
  EXPECT_EQ(result.changed_settings[0].key, "replicas");
  EXPECT_THAT(result.unfairness, testing::ElementsAre("Other data: b against a.", "Other global batch: 128 against 32.",
                                                      "Other hardware: b against a.", "Other threads: 4 against 1."));
  EXPECT_EQ(result.speedup, 3);
  EXPECT_EQ(result.efficiency, 0.75);

  const VariantResult shorter = Second(baseline, {"log", {RunOf(0, 1, 1, 3)}});
  EXPECT_THAT(shorter.unfairness, testing::ElementsAre(HasSubstr("log is imported"), HasSubstr("epoch 3 against 6")));
  EXPECT_EQ(shorter.verdicts->convergence.quantity, "mean loss over epochs 1-3");
  EXPECT_EQ(shorter.verdicts->convergence.difference, 0);
}

Variant WithSettings(const std::map<std::string, Setting>& changed, const std::vector<double>& levels = {1, 2}) {
  Provenance provenance = {.settings = changed, .weights_sha256 = "ab"};
  provenance.settings.insert(
      {{"reduction", {"ordered"}}, {"strategy", {"ddp", false}}, {"lr", {"0.1"}}, {"model", {"mlp"}}, {"init", {""}}});
  return WithProvenance(VariantOf(levels), provenance);
}

TEST(Comparison, SaysWhenVariantsAreEqualByConstruction) {
  const std::pair<const std::string, Setting> horovod = {"strategy", {"horovod", false}};
  const std::pair<const std::string, Setting> native = {"reduction", {"native"}};
  const Variant plain = WithSettings({});
  EXPECT_TRUE(Second(plain, WithSettings({horovod})).equal_by_construction);
  EXPECT_FALSE(Second(plain, plain).equal_by_construction);
  EXPECT_FALSE(Second(plain, WithSettings({horovod, {"lr", {"0.2"}}})).equal_by_construction);
  EXPECT_FALSE(Second(WithSettings({native}), WithSettings({native, horovod})).equal_by_construction);
  EXPECT_FALSE(Second(plain, WithSettings({horovod}, {1, 3})).equal_by_construction);
  EXPECT_FALSE(Second(plain, VariantOf({1, 2})).equal_by_construction);
}

TEST(Comparison, SaysThatTheStrategiesAreNotTheRealTools) {
  const Variant plain = WithSettings({});
  EXPECT_THAT(Compare({plain, WithSettings({{"strategy", {"horovod", false}}})}, {}, {}).notes,
              testing::ElementsAre(HasSubstr("ddp and horovod are Lockstep's own")));
  EXPECT_THAT(Compare({plain, {"Horovod", VariantOf({1}).runs}}, {}, {}).notes, testing::IsEmpty());
}

TEST(Verdict, SaysWhenAllSeedsShareTheWeightsOfAFile) {
  const Variant plain = WithSettings({});
  for (const char* key : {"model", "init"}) {
    const Variant from_file = WithSettings({{key, {"/a/net.pt"}}}, {3, 4});
    EXPECT_THAT(Convergence(plain, from_file).explanation, HasSubstr("All seeds share the weights in /a/net.pt"));
    EXPECT_THAT(Compare({from_file}, {}, {}).notes, Contains(HasSubstr("All seeds share the weights in /a/net.pt")));
  }
  EXPECT_THAT(Convergence(plain, plain).explanation, testing::Not(HasSubstr("share the weights")));
}

TEST(Verdict, HoldsASingleRunAgainstTheBaselinesSeeds) {
  const Criteria last = {.metric = Metric::kFinalLoss};
  const Verdict verdict = Convergence(VariantOf({6, 12, 18}), VariantOf({9}), last);
  EXPECT_EQ(verdict.outcome, Outcome::kCantTell);
  EXPECT_THAT(verdict.explanation, HasSubstr("differs by +50% on seed 0"));
  EXPECT_THAT(verdict.explanation, HasSubstr("of 1.000 to 3.000, and this run's 1.500 lies among them."));
}

TEST(NumberText, KeepsTheDigitsThatMatter) {
  EXPECT_EQ(Rounded(0.406151), "0.4062");
  EXPECT_EQ(Rounded(-1234567.8, 3), "-1,234,568");
  EXPECT_EQ(Rounded(1.25e-9, 3), "1.25e-09");
  EXPECT_EQ(Rounded(INFINITY), "inf");
  EXPECT_EQ(SignedPercent(1.4), "+140%");
}

}  // namespace
}  // namespace lockstep::analysis
