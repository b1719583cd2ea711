#include "base/files.h"
#include "base/sha256.h"
#include "base/testing.h"
#include "base/text.h"

namespace lockstep {
namespace {

TEST(Files, AnAtomicWriteReplacesTheFileAndLeavesNothingElse) {
  const auto folder = ScratchFolder();
  ASSERT_OK(WriteFileAtomically(folder / "a", "old"));
  ASSERT_OK(WriteFileAtomically(folder / "a", "new"));
  ASSERT_OK(AppendToFile(folder / "a", "er"));
  EXPECT_EQ(ReadFile(folder / "a").value(), "newer");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
}

TEST(Files, ErrorsNameThePathAndTheCause) {
  EXPECT_THAT(ReadFile("/no/such"), FailsWith("can't read /no/such: No such file"));
  EXPECT_THAT(ReadFile(ScratchFolder()), FailsWith("Is a directory"));
  EXPECT_THAT(AppendToFile("/dev/full", "x"), FailsWith("No space left"));
}

TEST(Sha256, MatchesTheStandardsExample) {
  EXPECT_EQ(Sha256().Add("a").Add("bc").Finish(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Text, SuggestsOnlyNearWords) {
  const std::vector<std::string> choices = {"epochs", "batch_size"};
  EXPECT_EQ(DidYouMean("epcohs", choices), " Did you mean 'epochs'?");
  EXPECT_EQ(DidYouMean("batch", choices), " Did you mean 'batch_size'?");
  EXPECT_EQ(DidYouMean("banana", choices), "");
}

TEST(Text, QuotesForTheShell) {
  EXPECT_EQ(ShellQuoted("runs/a-1"), "runs/a-1");
  EXPECT_EQ(ShellQuoted("it's $x"), "'it'\\''s $x'");
}

}  // namespace
}  // namespace lockstep
