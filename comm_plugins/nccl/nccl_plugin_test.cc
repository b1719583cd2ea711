// The failures that only NCCL has, against the test double. Ranks are threads.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/conformance/file_store.h"
#include "tools/gpu/double/nccl.h"

namespace lockstep::plugin {
namespace {

using ::testing::HasSubstr;

const LockstepPlugin& api = *lockstep_comm_plugin();

struct Rank {
  void Create(int rank, int size, int device, int64_t timeout_ms = 60000) {
    conformance::FileStore store(testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name());
    const LockstepStore callbacks = store.Callbacks();
    const LockstepConfig config = {sizeof config, rank, size, device, &callbacks, "lo", "127.0.0.1", timeout_ms};
    created = api.create(&config, &comm, &error);
    if (created == LOCKSTEP_OK) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  }

  LockstepCode StartBarrier() {
    const LockstepCall call = {sizeof call, stream, &work};
    return api.barrier(comm, &call, &error);
  }

  LockstepCode created = LOCKSTEP_FAILED;
  LockstepComm* comm = nullptr;
  LockstepWork* work = nullptr;
  cudaStream_t stream = nullptr;
  LockstepError error = {};
};

class NcclPluginTest : public testing::Test {
 protected:
  NcclPluginTest() { setenv("TMPDIR", testing::TempDir().c_str(), 1); }

  void CreateBoth(int second_device, int64_t first_timeout_ms = 60000) {
    const std::jthread other([&] { second.Create(1, 2, second_device); });
    first.Create(0, 2, 0, first_timeout_ms);
  }

  Rank first;
  Rank second;
};

TEST_F(NcclPluginTest, HostMemoryIsRefusedWithTheWayOut) {
  first.Create(0, 1, -1);
  EXPECT_EQ(first.created, LOCKSTEP_UNSUPPORTED);
  EXPECT_THAT(first.error.message, HasSubstr("--comm=gloo"));
}

TEST_F(NcclPluginTest, MissingGpuIsNamedAndLeavesNoStaleError) {
  first.Create(0, 1, 7);
  EXPECT_EQ(first.created, LOCKSTEP_FAILED);
  EXPECT_THAT(first.error.message, HasSubstr("invalid device ordinal"));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(NcclPluginTest, TwoRanksOnOneGpuGetTheWayOut) {
  CreateBoth(0);
  for (const Rank* rank : {&first, &second}) EXPECT_EQ(rank->created, LOCKSTEP_FAILED);
  EXPECT_THAT(first.error.message, HasSubstr("a GPU for each process"));
}

TEST_F(NcclPluginTest, InterfaceIsMatchedExactlyUnlessTheUserChose) {
  unsetenv("NCCL_SOCKET_IFNAME");
  first.Create(0, 1, 0);
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), "=lo");
  setenv("NCCL_SOCKET_IFNAME", "ib", 1);
  second.Create(0, 1, 0);
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), "ib");
  for (const Rank* rank : {&first, &second}) api.destroy(rank->comm);
}

TEST_F(NcclPluginTest, SettingsInNcclsOwnFileAreLeftToIt) {
  const std::string file = testing::TempDir() + "nccl.conf";
  std::ofstream(file) << "# The site's.\nNCCL_SOCKET_IFNAME=ib0\nNCCL_RUNTIME_CONNECT=1\n";
  setenv("NCCL_CONF_FILE", file.c_str(), 1);
  for (const char* name : {"NCCL_SOCKET_IFNAME", "NCCL_RUNTIME_CONNECT"}) unsetenv(name);
  first.Create(0, 1, 0);
  for (const char* name : {"NCCL_SOCKET_IFNAME", "NCCL_RUNTIME_CONNECT"}) EXPECT_EQ(std::getenv(name), nullptr) << name;
  unsetenv("NCCL_CONF_FILE");
  api.destroy(first.comm);
}

TEST_F(NcclPluginTest, AsynchronousErrorFailsTheWorkAndFreesTheStream) {
  CreateBoth(1);
  ASSERT_EQ(first.StartBarrier(), LOCKSTEP_OK);
  EXPECT_EQ(api.test(first.comm, first.work, &first.error), LOCKSTEP_PENDING);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  api.abort(second.comm);
  EXPECT_EQ(api.wait(first.comm, first.work, LOCKSTEP_FOREVER, &first.error), LOCKSTEP_FAILED);
  EXPECT_THAT(first.error.message, HasSubstr("closed by remote peer"));
  EXPECT_EQ(cudaStreamSynchronize(first.stream), cudaSuccess);
  // The event has now completed, but the data never came.
  EXPECT_EQ(api.test(first.comm, first.work, &first.error), LOCKSTEP_FAILED);
  EXPECT_EQ(api.stream_wait(first.comm, first.work, first.stream, &first.error), LOCKSTEP_FAILED);
  api.release(first.comm, first.work);
  for (const Rank* rank : {&first, &second}) api.destroy(rank->comm);
}

TEST_F(NcclPluginTest, DestroyGivesUpOnWorkThatNeverEnds) {
  CreateBoth(1, 3000);
  ASSERT_EQ(first.created, LOCKSTEP_OK);
  ASSERT_EQ(first.StartBarrier(), LOCKSTEP_OK);
  api.release(first.comm, first.work);
  api.destroy(first.comm);
  EXPECT_EQ(cudaStreamSynchronize(first.stream), cudaSuccess);
  api.destroy(second.comm);
}

TEST_F(NcclPluginTest, AbortReturnsThoughNcclsOwnHangs) {
  first.Create(0, 1, 0);
  cudaGraph_t graph = nullptr;
  cudaStreamBeginCapture(first.stream, cudaStreamCaptureModeGlobal);
  ASSERT_EQ(first.StartBarrier(), LOCKSTEP_OK);
  api.release(first.comm, first.work);
  ASSERT_EQ(cudaStreamEndCapture(first.stream, &graph), cudaSuccess);
  api.abort(first.comm);
  EXPECT_EQ(first.StartBarrier(), LOCKSTEP_ABORTED);
  cudaGraphDestroy(graph);
  api.destroy(first.comm);
}

TEST_F(NcclPluginTest, SetUpEndsAsSoonAsTheHostGivesUp) {
  // Rank 1 has said where it is, and has then died. The host's store fails once NCCL waits for it.
  LockstepStore store = {sizeof store};
  store.set = [](void*, const char*, const void*, uint64_t, int64_t, LockstepError*) -> LockstepCode {
    return LOCKSTEP_OK;
  };
  store.get = [](void*, const char*, void*, uint64_t, uint64_t* size, int64_t, LockstepError*) -> LockstepCode {
    *size = 0;
    return gpu_double::NcclSetUpsUnderWay() > 0 ? LOCKSTEP_ABORTED : LOCKSTEP_OK;
  };
  const LockstepConfig config = {sizeof config, 0, 2, 0, &store, "lo", "127.0.0.1", /*timeout_ms=*/20000};
  EXPECT_EQ(api.create(&config, &first.comm, &first.error), LOCKSTEP_ABORTED);
  EXPECT_EQ(gpu_double::NcclSetUpsUnderWay(), 0);
}

TEST_F(NcclPluginTest, AbortEndsACallThatWaitsForRoomInNcclsQueue) {
  CreateBoth(1);
  std::atomic<int> started = 0;
  std::jthread caller([&] {
    for (; first.StartBarrier() == LOCKSTEP_OK; ++started) api.release(first.comm, first.work);
  });
  for (int seen = -1; std::exchange(seen, started) != started;)
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
  api.abort(first.comm);
  caller.join();
  EXPECT_EQ(first.StartBarrier(), LOCKSTEP_ABORTED);
  EXPECT_EQ(cudaStreamSynchronize(first.stream), cudaSuccess);
  for (const Rank* rank : {&first, &second}) api.destroy(rank->comm);
}

TEST_F(NcclPluginTest, WatchingWorkLeavesTheProgramsOwnCaptureAlone) {
  CreateBoth(1);
  ASSERT_EQ(first.StartBarrier(), LOCKSTEP_OK);
  cudaStream_t own = nullptr;
  cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
  cudaStreamBeginCapture(own, cudaStreamCaptureModeGlobal);
  std::thread([&] { EXPECT_EQ(api.test(first.comm, first.work, &first.error), LOCKSTEP_PENDING); }).join();
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(own, &graph), cudaSuccess);
  cudaGraphDestroy(graph);
  api.abort(first.comm);
  api.release(first.comm, first.work);
  for (const Rank* rank : {&first, &second}) api.destroy(rank->comm);
}

}  // namespace
}  // namespace lockstep::plugin
