#include "trainers/record/tensorboard/event_writer.h"

#include <set>

#include "absl/strings/escaping.h"
#include "base/files.h"
#include "base/testing.h"

namespace lockstep::trainers {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

std::string LastFileInHex(const fs::path& folder) {
  const std::set<fs::path> files(fs::directory_iterator(folder), {});
  return absl::BytesToHexString(ReadFile(*files.rbegin()).value());
}

TEST(EventWriter, WritesAScalarAsProtobufDoesOnceFlushed) {
  // Event(step=300, summary=Summary(value=[Value(tag="loss", simple_value=0.5)])).SerializeToString()
  const std::string scalar = "10ac022a0d0a0b0a046c6f7373150000003f";
  const fs::path folder = ScratchFolder() / "new";
  ASSERT_OK_AND_ASSIGN(EventWriter writer, EventWriter::Open(folder));
  writer.AddScalar("loss", 300, 0.5);
  EXPECT_THAT(LastFileInHex(folder), Not(HasSubstr(scalar)));
  ASSERT_OK(writer.Flush());
  EXPECT_THAT(LastFileInHex(folder), HasSubstr(scalar));
}

TEST(EventWriter, AResumedRunsFileSortsLastEvenAfterAClockThatWasAhead) {
  const fs::path folder = ScratchFolder();
  ASSERT_OK(AppendToFile(folder / "events.out.tfevents.9000000000.lockstep", ""));
  ASSERT_OK(EventWriter::Open(folder, 7));
  // Event(step=7, session_log=SessionLog(status=START)).SerializeToString()
  EXPECT_THAT(LastFileInHex(folder), HasSubstr("10073a020801"));
}

}  // namespace
}  // namespace lockstep::trainers
