// The suite's operands are exact in every type, so rounding and wrapping are tested here.
#include "comm_plugins/kit/reduce.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>

namespace lockstep::plugin {
namespace {

template <typename T>
T Combine(LockstepDataType type, LockstepReduceOp op, T a, T b) {
  Reduce(type, op, &a, &a, &b, 1);
  return a;
}

TEST(ReduceTest, HalvesRoundTiesToEven) {
  // 1 and its successor, each plus half a unit in the last place.
  EXPECT_EQ(Combine<uint16_t>(LOCKSTEP_F16, LOCKSTEP_SUM, 0x3c00, 0x1000), 0x3c00);
  EXPECT_EQ(Combine<uint16_t>(LOCKSTEP_F16, LOCKSTEP_SUM, 0x3c01, 0x1000), 0x3c02);
  EXPECT_EQ(Combine<uint16_t>(LOCKSTEP_BF16, LOCKSTEP_SUM, 0x3f80, 0x3b80), 0x3f80);
  EXPECT_EQ(Combine<uint16_t>(LOCKSTEP_BF16, LOCKSTEP_SUM, 0x3f81, 0x3b80), 0x3f82);
}

// Loss scaling relies on both.
TEST(ReduceTest, HalvesOverflowToInfinityAndKeepNans) {
  EXPECT_EQ(Combine<uint16_t>(LOCKSTEP_F16, LOCKSTEP_SUM, 0x7bff, 0x7bff), 0x7c00);
  EXPECT_EQ(Combine<uint16_t>(LOCKSTEP_BF16, LOCKSTEP_SUM, 0x7f7f, 0x7f7f), 0x7f80);
  EXPECT_GT(Combine<uint16_t>(LOCKSTEP_F16, LOCKSTEP_SUM, 0x7fff, 0x3c00) & 0x7fff, 0x7c00);
  EXPECT_GT(Combine<uint16_t>(LOCKSTEP_BF16, LOCKSTEP_SUM, 0x7fff, 0x3f80) & 0x7fff, 0x7f80);
}

TEST(ReduceTest, IntegersWrap) {
  EXPECT_EQ(Combine<uint8_t>(LOCKSTEP_U8, LOCKSTEP_SUM, 200, 100), 44);
  EXPECT_EQ(Combine(LOCKSTEP_I32, LOCKSTEP_SUM, std::numeric_limits<int32_t>::max(), 1),
            std::numeric_limits<int32_t>::min());
}

}  // namespace
}  // namespace lockstep::plugin
