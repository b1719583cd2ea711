#include "comm/wire/secret.h"

#include "base/files.h"
#include "base/testing.h"
#include "comm/wire/signer.h"

namespace lockstep::comm {
namespace {

constexpr char kSecret[] = "0123456789abcdef";

TEST(ReadSecret, TakesAVariableOrAFileAsAnEditorSavesIt) {
  const std::string file = ScratchFolder() / "secret";
  ASSERT_OK(WriteFileAtomically(file, absl::StrCat(kSecret, "\r\n")));
  EXPECT_EQ(ReadSecret({{"LOCKSTEP_SECRET_FILE", file}}).value(), kSecret);
  EXPECT_EQ(ReadSecret({{"LOCKSTEP_SECRET", kSecret}}).value(), kSecret);
  EXPECT_THAT(ReadSecret({{"LOCKSTEP_SECRET_FILE", file}, {"LOCKSTEP_SECRET", kSecret}}), FailsWith("both set"));
}

TEST(ReadSecret, MakesOneForTheUserAlone) {
  namespace fs = std::filesystem;
  const fs::path home = ScratchFolder() / "home", other_home = ScratchFolder() / "other";
  EXPECT_THAT(ReadSecret({{"HOME", home}}), FailsWith("A run across nodes needs a secret"));
  for (const fs::path& folder : {home, other_home}) ASSERT_OK(MakeFolders(folder));
  const std::string secret = ReadSecret({{"HOME", home}}).value();
  EXPECT_GE(secret.size(), 32);
  EXPECT_EQ(ReadSecret({{"HOME", home}, {"LOCKSTEP_TRUST_NETWORK", "0"}}).value(), secret);
  EXPECT_NE(ReadSecret({{"HOME", other_home}}).value(), secret);
  EXPECT_EQ(ReadSecret({{"HOME", home}, {"LOCKSTEP_TRUST_NETWORK", "1"}}).value(), "");
  EXPECT_EQ(fs::status(home / ".lockstep-secret").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::permissions(home / ".lockstep-secret", fs::perms::group_read, fs::perm_options::add);
  EXPECT_THAT(ReadSecret({{"HOME", home}}), FailsWith("chmod 600"));
}

TEST(ReadSecret, NeverTakesAMistakeForNoSecret) {
  EXPECT_THAT(ReadSecret({{"LOCKSTEP_SECRET", ""}}), FailsWith("shorter than 16"));
  for (const char* path : {"", "/", "/dev/zero", kSecret}) {
    EXPECT_THAT(ReadSecret({{"LOCKSTEP_SECRET_FILE", path}}),
                testing::AllOf(FailsWith("can't read the file"), testing::Not(FailsWith(kSecret))));
  }
}

TEST(Signer, ASignatureFitsOneMessageOnce) {
  const std::string signature = Signer(kSecret, "rank").Sign(1, "hello");
  Signer verifier(kSecret, "rank");
  EXPECT_TRUE(verifier.Verify(1, "hello", signature));
  EXPECT_FALSE(verifier.Verify(1, "hello", signature));
  EXPECT_FALSE(Signer(kSecret, "hub").Verify(1, "hello", signature));
  EXPECT_FALSE(Signer("another", "rank").Verify(1, "hello", signature));
  EXPECT_FALSE(Signer(kSecret, "rank").Verify(2, "hello", signature));
  EXPECT_FALSE(Signer(kSecret, "rank").Verify(1, "hullo", signature));
  EXPECT_FALSE(Signer(kSecret, "rank").Verify(1, "hello", ""));
  EXPECT_NE(NewChallenge(), NewChallenge());
}

}  // namespace
}  // namespace lockstep::comm
