#include "comm/plugin.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/files.h"
#include "base/testing.h"
#include "comm/abi/lockstep_comm.h"
#include "comm/testing/test_plugin.h"

namespace lockstep::comm {
namespace {

using testing::AllOf;

TEST(Plugin, LoadsByNameAndByPath) {
  ASSERT_OK_AND_ASSIGN(const Plugin mpi, Plugin::Load("mpi"));
  EXPECT_EQ(mpi.info().name, "mpi");
  EXPECT_TRUE(mpi.info().host_memory);
  EXPECT_THAT(AvailablePlugins(), testing::Contains("mpi"));
  ASSERT_OK_AND_ASSIGN(const Plugin again, Plugin::Load(mpi.info().path.string()));
  EXPECT_EQ(&again.table(), &mpi.table());
}

TEST(Plugin, SaysWhatThereIsInsteadOfAMissingOne) {
  EXPECT_THAT(Plugin::Load("mip"), AllOf(FailsWith("no plugin 'mip'"), FailsWith("Did you mean 'mpi'?")));
  EXPECT_THAT(Plugin::Load("nccl"), FailsWith("--config=cuda"));
  EXPECT_THAT(Plugin::Load("/nowhere/libx.so"), FailsWith("/nowhere/libx.so doesn't exist"));
}

TEST(Plugin, NamesAFileThatIsNoPlugin) {
  const std::filesystem::path folder = ScratchFolder();
  ASSERT_OK(WriteFileAtomically(folder / "liblockstep_text.so", "<html>"));
  setenv("LOCKSTEP_PLUGIN_PATH", ("/nowhere::" + folder.string()).c_str(), 1);
  EXPECT_THAT(Plugin::Load("text"), FailsWith("can't load the plugin " + (folder / "liblockstep_text.so").string()));
  unsetenv("LOCKSTEP_PLUGIN_PATH");

  Dl_info library;
  ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &library), 0);
  EXPECT_THAT(Plugin::Load(library.dli_fname), FailsWith("doesn't export lockstep_comm_plugin"));
}

TEST(Plugin, LooksInTheRunfilesOfTheScriptThatStartedIt) {
  const std::filesystem::path runfiles = ScratchFolder();
  const std::filesystem::path package = runfiles / "lockstep/comm_plugins/newer";
  std::filesystem::create_directories(package);
  ASSERT_OK(WriteFileAtomically(package / "liblockstep_newer.so", ""));
  setenv("RUNFILES_DIR", runfiles.c_str(), 1);
  EXPECT_THAT(AvailablePlugins(), testing::Contains("newer"));
  unsetenv("RUNFILES_DIR");
}

TEST(Plugin, TakesLaterMinorVersionsOnly) {
  LockstepPlugin table = TestPlugin().table();
  table.version_minor = 7;
  table.struct_size += 16;
  EXPECT_OK(Plugin::FromTable(&table, "x.so"));
  table.struct_size = 16;
  EXPECT_THAT(Plugin::FromTable(&table, "x.so"), FailsWith("lacks some of its functions"));
  table.version_major = 2;
  EXPECT_THAT(Plugin::FromTable(&table, "x.so"), FailsWith("x.so has ABI version 2.7, and this Lockstep has 1."));
}

}  // namespace
}  // namespace lockstep::comm
