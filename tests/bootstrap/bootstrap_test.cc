// Tests what tools/bazel does before there is a Bazel: third_party/conda/lib.sh.

#include "base/sha256.h"
#include "data/sources/test_server.h"
#include "data/test_files.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using data::Content;
using data::Put;
using data::TestServer;
using testing::AllOf;
using testing::HasSubstr;

const fs::path kHere = fs::absolute("tests/bootstrap");

// Those of curl and wget that this machine has.
std::vector<fs::path> Downloaders() {
  std::vector<fs::path> found;
  for (const char* path : {"/usr/bin/curl", "/usr/bin/wget"}) {
    if (fs::exists(path)) found.emplace_back(path);
  }
  return found.empty() ? std::vector{kHere / "curl_double"} : found;
}

// A home folder, and a PATH with the basic tools only: no micromamba, no downloader, no Python.
class Bootstrap : public testing::TestWithParam<fs::path> {
 protected:
  Bootstrap() {
    data::RunIn(home_,
                "mkdir bin && for tool in bash basename cat chmod flock grep mkdir mv realpath rm sha256sum touch; do "
                "ln -s \"$(command -v $tool)\" bin || exit; done");
    fs::create_symlink(GetParam(), home_ / "bin" / (GetParam().filename() == "wget" ? "wget" : "curl"));
    Put(home_ / "my.lock", "# A comment.\nfirst 1.0 h1_0 served-first\nsecond 2.0 h2_0 served-second\n");
  }

  // Runs `commands` after lib.sh, with the double pinned in micromamba's place. Returns the output and "exit N".
  std::string Run(const std::string& commands, const std::string& served = "/good") {
    Put(home_ / "script", "set -euo pipefail\nsource " +
                              ShellQuoted(fs::absolute("third_party/conda/lib.sh").string()) +
                              "\nMICROMAMBA_SHA256=" + Sha256Of(double_) + "\n" + commands);
    data::RunIn(home_, "env -i HOME=\"$PWD\" PATH=\"$PWD/bin\" LOCKSTEP_MICROMAMBA_URL=" + server_.url() + served +
                           " bash script >output 2>&1; echo exit $? >>output");
    return Content(home_ / "output");
  }

  static auto Fails(const std::string& cause) {
    return AllOf(HasSubstr("error: "), HasSubstr(cause), HasSubstr("exit 1"));
  }

  const fs::path home_ = ScratchFolder();
  const fs::path cache_ = home_ / ".cache/lockstep";
  const std::string double_ = Content(kHere / "micromamba_double");
  TestServer server_{{{"/good", TestServer::Ok(double_)}, {"/changed", TestServer::Ok(double_ + "\n")}}};
};

constexpr char kInstall[] = "prefix=$(install_lock my.lock)\ncat \"$prefix\"/conda-meta/second-2.0-h2_0.json\n";

TEST_P(Bootstrap, DownloadsAndInstallsOnce) {
  EXPECT_THAT(Run("install_lock my.lock & install_lock my.lock; wait $!"), HasSubstr("exit 0"));
  EXPECT_EQ(Run(kInstall), "{\"sha256\": \"served-second\"}\nexit 0\n");
  EXPECT_EQ(std::ranges::count(Content(home_ / "calls"), '\n'), 1);
  Put(home_ / "my.lock", "second 2.0 h2_0 served-second\n");
  EXPECT_THAT(Run(kInstall), HasSubstr("Installing the 1 packages"));
  EXPECT_EQ(server_.requests(), 1);
}

TEST_P(Bootstrap, NeverRunsOrKeepsADownloadWithAnotherChecksum) {
  EXPECT_THAT(Run(kInstall, "/changed"), Fails("not the pinned " + Sha256Of(double_)));
  EXPECT_TRUE(fs::is_empty(cache_ / "bin"));
  EXPECT_FALSE(fs::exists(home_ / "calls"));
}

TEST_P(Bootstrap, SaysWhatToDoWhenItCannotDownload) {
  EXPECT_THAT(Run(kInstall, "/missing"), Fails("can't download " + server_.url() + "/missing"));
  server_.Stop();
  EXPECT_THAT(Run(kInstall), Fails("LOCKSTEP_MICROMAMBA_URL"));
  EXPECT_TRUE(fs::is_empty(cache_ / "bin"));
  EXPECT_THAT(Run(std::string("rm -f bin/curl bin/wget\n") + kInstall), Fails("needs curl or wget"));
}

TEST_P(Bootstrap, RefusesAPackageThatIsNotTheLockedOne) {
  fs::create_symlink(kHere / "micromamba_double", home_ / "bin/micromamba");
  Put(home_ / "my.lock", "first 1.0 h1_0 served-first\nsecond 2.0 h2_0 locked\n");
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT(Run(kInstall), Fails("second 2.0 h2_0 does not have the sha256 that my.lock pins"));
  }
  EXPECT_EQ(Run("echo .cache/lockstep/envs/*"), ".cache/lockstep/envs/*\nexit 0\n");
  EXPECT_EQ(server_.requests(), 0);
}

TEST_P(Bootstrap, ChecksTheLastPackageOfALockWithNoFinalNewline) {
  Put(home_ / "my.lock", "first 1.0 h1_0 served-first\nsecond 2.0 h2_0 locked");
  EXPECT_THAT(Run(kInstall), Fails("does not have the sha256"));
}

TEST_P(Bootstrap, DoesNotTakeAFailedInstallForDone) {
  Put(home_ / "my.lock", "unreachable 1.0 h1_0 served-unreachable\n");
  for (int again = 0; again < 2; ++again) EXPECT_THAT(Run(kInstall), Fails("micromamba could not install my.lock"));
}

TEST_P(Bootstrap, NamesACacheThatCannotBeWritten) {
  Put(home_ / ".cache", "a file, as permissions don't stop root");
  EXPECT_THAT(Run(kInstall), AllOf(Fails("can't write to "), HasSubstr("Set LOCKSTEP_CACHE")));
}

INSTANTIATE_TEST_SUITE_P(With, Bootstrap, testing::ValuesIn(Downloaders()));

}  // namespace
}  // namespace lockstep
