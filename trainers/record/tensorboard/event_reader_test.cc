#include "trainers/record/tensorboard/event_reader.h"

#include <set>

#include "absl/strings/escaping.h"
#include "base/files.h"
#include "base/testing.h"
#include "trainers/record/tensorboard/event_writer.h"

namespace lockstep::trainers {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

// Written by TensorBoard's own RecordWriter: at step 3, the simple value "a", the tensors "b" (float_val), "c"
// (tensor_content) and "d" (double_val), and then a text and a tensor of two floats, which are no scalars.
std::string Sample() {
  std::string bytes;
  EXPECT_TRUE(
      absl::HexStringToBytes("6a00000000000000af81ed6709000000000000f83f10032a5d0a080a0161150000003f0a0d0a0162420808012"
                             "a040000c03f0a0d0a0163420808012204000020400a110a0164420c080232089a9999999999b93f0a0d0a0165"
                             "420808074204746578740a110a0166420c08012a080000803f0000004027ff8405",
                             &bytes));
  return bytes;
}

TEST(EventReader, ReadsEachFormOfAScalar) {
  std::vector<Scalar> scalars;
  EXPECT_TRUE(IsEventFile(Sample()));
  EXPECT_FALSE(IsEventFile("epoch,loss\n1,0.5\n"));
  EXPECT_EQ(ReadScalars(Sample(), scalars), absl::StatusOr<bool>(true));
  EXPECT_THAT(scalars, ElementsAre(Scalar{"a", 3, 0.5}, Scalar{"b", 3, 1.5}, Scalar{"c", 3, 2.5}, Scalar{"d", 3, 0.1}));
}

TEST(EventReader, NoticesEveryCutAndEveryDamagedByte) {
  const std::string whole = Sample();
  std::vector<Scalar> scalars;
  for (size_t at = 1; at < whole.size(); ++at) {
    EXPECT_EQ(ReadScalars(whole.substr(0, at), scalars), absl::StatusOr<bool>(false)) << at;
    std::string damaged = whole;
    damaged[at] ^= 1;
    EXPECT_THAT(ReadScalars(damaged, scalars), FailsWith("fails its checksum")) << at;
  }
}

TEST(EventReader, ARestartReplacesTheStepsThatItRunsAgain) {
  const fs::path folder = ScratchFolder();
  for (const int first : {1, 2}) {
    ASSERT_OK_AND_ASSIGN(EventWriter writer, EventWriter::Open(folder, first));
    for (int step = first; step <= first + 1; ++step) writer.AddScalar("loss", step, first);
    ASSERT_OK(writer.Flush());
  }
  std::vector<Scalar> scalars;
  for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    ASSERT_OK(ReadScalars(ReadFile(file).value(), scalars));
  }
  EXPECT_THAT(scalars, ElementsAre(Scalar{"loss", 1, 1}, Scalar{"loss", 2, 2}, Scalar{"loss", 3, 2}));
}

}  // namespace
}  // namespace lockstep::trainers
