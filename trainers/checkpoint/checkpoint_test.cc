#include "trainers/checkpoint/checkpoint.h"

#include "base/testing.h"

namespace lockstep::trainers {
namespace {

TEST(Checkpoint, EveryFlippedByteAndEveryCutIsNoticed) {
  const Checkpoint checkpoint{{1, 12, 2, 30, 0.1 + 0.2, 1e-9, 0}, {{"a", "F32", {2}, "12345678"}}, "id"};
  const std::string file = Serialize(checkpoint);
  EXPECT_EQ(ParseCheckpoint({.bytes = file}).value().progress, checkpoint.progress);
  EXPECT_EQ(ParseCheckpoint({.bytes = file}).value().run_id, "id");
  for (size_t at = 0; at < file.size(); ++at) {
    std::string damaged = file;
    damaged[at] ^= 1;
    EXPECT_TRUE(absl::IsInvalidArgument(ParseCheckpoint({.bytes = damaged}).status())) << at;
    EXPECT_FALSE(ParseCheckpoint({.bytes = std::string_view(file).substr(0, at)}).ok()) << at;
  }
}

}  // namespace
}  // namespace lockstep::trainers
