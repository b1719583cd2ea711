#include "comm/membership/membership.h"

#include <algorithm>

#include "base/testing.h"
#include "comm/membership/simulation.h"

namespace lockstep::comm {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Three ranks that have met. A rank's PeerId is its first rank.
class ThreeRanks : public testing::Test {
 protected:
  static Hello HelloOf(int rank) { return {.rank = rank, .size = 3, .host = "a", .elasticity = Elasticity::kLive}; }

  ThreeRanks() {
    for (int rank = 0; rank < 3; ++rank) EXPECT_TRUE(membership_.OnHello(rank, HelloOf(rank), {}));
    membership_.actions().clear();
  }

  void Open() {
    for (int rank = 0; rank < 3; ++rank)
      membership_.OnMessage(rank, {Kind::kCollect, {kAllToFirst, kOpen, Pack(Fields{"", "3"})}});
    membership_.actions().clear();
  }

  void TickAt(double now, const std::vector<PeerId>& heard = {0, 1, 2}) {
    membership_.SetTime(now);
    for (const PeerId id : heard) membership_.OnBytes(id);
    membership_.OnTick();
  }

  std::vector<Fields> Sent(PeerId to, Kind kind) {
    std::vector<Fields> sent;
    for (const Action& action : membership_.actions()) {
      const auto* send = std::get_if<Send>(&action);
      if (send != nullptr && send->to == to && KindOf(send->frame) == kind) sent.push_back(Decode(send->frame).fields);
    }
    return sent;
  }
  absl::Status VerdictFor(PeerId to) { return Verdict::Read(Sent(to, Kind::kVerdict).at(0)).error; }

  Membership membership_{HelloOf(0), {60}};
};

TEST_F(ThreeRanks, ADeathFailsAJobThatIsNotOpen) {
  membership_.OnDisconnect(2);
  TickAt(1);
  EXPECT_EQ(membership_.state(), Membership::State::kEnded);
  EXPECT_THAT(VerdictFor(1), FailsWith("rank 2 on a died"));
}

TEST_F(ThreeRanks, ARanksOwnErrorExplainsADeathThatCameFirst) {
  membership_.OnDisconnect(2);
  membership_.OnMessage(1, {Kind::kComplaint, Complaint{absl::AbortedError("on fire")}.Write()});
  TickAt(1);
  EXPECT_THAT(VerdictFor(0), FailsWith("rank 1 on a: on fire"));
}

TEST_F(ThreeRanks, AnOpenJobNumbersTheSurvivorsAnew) {
  Open();
  membership_.OnDisconnect(1);
  membership_.OnMessage(2, {Kind::kRegroup});
  TickAt(1);
  EXPECT_EQ(membership_.state(), Membership::State::kRegrouping);
  membership_.OnMessage(0, {Kind::kRegroup});
  TickAt(2);
  const Roster roster = Roster::Read(Sent(2, Kind::kRoster).at(0));
  EXPECT_EQ(roster.rank, 1);
  EXPECT_THAT(roster.changes, ElementsAre(testing::Field(&Change::cause, Change::Cause::kDied)));
}

TEST_F(ThreeRanks, ALibrarysErrorIsTakenForTheEchoOfALoss) {
  Open();
  membership_.OnMessage(0, {Kind::kComplaint, Complaint{absl::InternalError("reset"), true}.Write()});
  membership_.OnDisconnect(1);
  TickAt(5);
  EXPECT_THAT(Sent(0, Kind::kVerdict), IsEmpty());
  EXPECT_EQ(Sent(0, Kind::kInterruption).size(), 1);
}

TEST_F(ThreeRanks, ASilentRankIsDroppedOnlyAfterThePatience) {
  Open();
  TickAt(55, {0, 2});
  EXPECT_EQ(membership_.state(), Membership::State::kRunning);
  TickAt(57, {0, 2});
  EXPECT_THAT(VerdictFor(1), FailsWith("rank 1 on a was silent for 57 s"));
}

TEST(Simulation, HoldsItsRulesInAHundredThousandSchedules) {
  int finished = 0, regrouped = 0, joined = 0;
  for (uint64_t seed = 0; seed < 100'000; ++seed) {
    const SimulationResult result = Simulate(seed);
    ASSERT_EQ(result.violation, "") << "with the seed " << seed;
    finished += result.finished;
    regrouped += result.generations > 1;
    joined += result.admitted_newcomers > 0;
  }
  EXPECT_GT(finished, 30'000);
  EXPECT_LT(finished, 90'000);
  EXPECT_GT(regrouped, 20'000);
  EXPECT_GT(joined, 10'000);
}

// The first violation, if `fault` may change each message of this kind that goes to the process numbered 1.
std::string Planting(Kind kind, const std::function<Frame(const Frame&)>& fault) {
  const auto tamper = [&](Actions& actions) {
    for (Action& action : actions) {
      auto* send = std::get_if<Send>(&action);
      if (send != nullptr && send->to == 1 && KindOf(send->frame) == kind) send->frame = fault(send->frame);
    }
  };
  std::string violation;
  for (uint64_t seed = 0; seed < 10'000 && violation.empty(); ++seed) violation = Simulate(seed, tamper).violation;
  return violation;
}

TEST(Simulation, FindsASecondLeader) {
  const auto as_rank_zero = [](const Frame& frame) {
    Roster roster = Roster::Read(Decode(frame).fields);
    roster.rank = 0;
    return Encode(Kind::kRoster, roster.Write());
  };
  EXPECT_THAT(Planting(Kind::kRoster, as_rank_zero), HasSubstr("another leader"));
}

TEST(Simulation, FindsAnInterruptionThatOvertakesAReply) {
  const auto tamper = [](Actions& actions) {
    std::ranges::stable_partition(actions, [](const Action& action) {
      const auto* send = std::get_if<Send>(&action);
      return send != nullptr && send->to == 1 && KindOf(send->frame) == Kind::kInterruption;
    });
  };
  std::string violation;
  for (uint64_t seed = 0; seed < 100'000 && violation.empty(); ++seed) violation = Simulate(seed, tamper).violation;
  EXPECT_THAT(violation, HasSubstr("only some ranks have committed"));
}

TEST(Simulation, FindsARankThatIsNeverInterrupted) {
  const auto lose = [](const Frame&) { return Encode(Kind::kHeartbeat); };
  EXPECT_THAT(Planting(Kind::kInterruption, lose), HasSubstr("waits without an end"));
}

}  // namespace
}  // namespace lockstep::comm
