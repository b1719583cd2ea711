// Each kind of fault that the double is to catch, planted in plain CUDA calls beside its correct twin.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <nccl.h>

#include <cstdlib>
#include <thread>

#include "tools/gpu/double/machine.h"

namespace lockstep::gpu_double {
namespace {

#define EXPECT_CAUGHT(statement, message) EXPECT_EXIT(statement, testing::ExitedWithCode(kExitMisuse), message)

constexpr size_t kBytes = 64;

struct Gpu {
  explicit Gpu(int device = 0) {
    cudaSetDevice(device);
    cudaMalloc(reinterpret_cast<void**>(&memory), kBytes);
    for (cudaStream_t* stream : {&first, &second}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
  }

  cudaError_t Fill(int value, cudaStream_t stream) const { return cudaMemsetAsync(memory, value, kBytes, stream); }

  char Read(cudaStream_t stream) const {
    char value = 0;
    cudaMemcpyAsync(&value, memory + 5, 1, cudaMemcpyDeviceToHost, stream);
    return value;
  }

  char* memory = nullptr;
  cudaStream_t first = nullptr, second = nullptr;
};

cudaError_t Order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaEventRecord(event, earlier);
  const cudaError_t result = cudaStreamWaitEvent(later, event, 0);
  cudaEventDestroy(event);
  return result;
}

class PlantedFault : public testing::Test {
 protected:
  PlantedFault() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    setenv("TMPDIR", testing::TempDir().c_str(), 1);
  }

  const Gpu gpu;
};

TEST_F(PlantedFault, TheHostTouchesDeviceMemory) {
  EXPECT_CAUGHT(*static_cast<volatile char*>(gpu.memory) = 1, "the host touched device memory");
  EXPECT_CAUGHT(cudaMemsetAsync(gpu.memory + 1, 0, kBytes, gpu.first), "memory that is not the device's");
}

TEST_F(PlantedFault, AReadWithNoEventAfterAWrite) {
  gpu.Fill(7, gpu.first);
  EXPECT_CAUGHT(gpu.Read(gpu.second), "reads memory that a fill on stream . writes, with no event between");
  Order(gpu.first, gpu.second);
  EXPECT_EQ(gpu.Read(gpu.second), 7);
}

TEST_F(PlantedFault, AWriteWithNoEventAfterARead) {
  cudaMemcpyAsync(gpu.memory, gpu.memory + 8, 8, cudaMemcpyDeviceToDevice, gpu.first);
  EXPECT_EQ(cudaMemsetAsync(gpu.memory + 16, 0, 8, gpu.second), cudaSuccess);
  EXPECT_CAUGHT(cudaMemsetAsync(gpu.memory + 15, 0, 1, gpu.second), "writes memory that a copy on stream . reads");
  cudaStreamSynchronize(gpu.first);
  EXPECT_EQ(gpu.Fill(1, gpu.second), cudaSuccess);
}

TEST_F(PlantedFault, AnEventThatIsRecordedTooEarly) {
  Order(gpu.first, gpu.second);
  gpu.Fill(7, gpu.first);
  EXPECT_CAUGHT(gpu.Fill(8, gpu.second), "no event between");
}

TEST_F(PlantedFault, DevicesAreMixed) {
  const Gpu other(1);
  EXPECT_CAUGHT(gpu.Fill(1, other.first), "on GPU 1 uses the memory of GPU 0");
  EXPECT_EQ(gpu.Fill(1, gpu.first), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(other.Fill(1, other.first), cudaSuccess);
}

TEST_F(PlantedFault, ACallThatCaptureForbids) {
  void* memory = nullptr;
  gpu.Fill(1, gpu.second);
  const std::function<cudaError_t()> calls[] = {
      [&] { return cudaStreamSynchronize(gpu.first); }, [&] { return cudaStreamQuery(gpu.second); },
      [&] { return cudaMalloc(&memory, 1); }, cudaDeviceSynchronize, [&] { return Order(gpu.second, gpu.first); }};
  for (const auto& call : calls) {
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(gpu.first, cudaStreamCaptureModeThreadLocal);
    EXPECT_NE(call(), cudaSuccess);
    EXPECT_EQ(cudaStreamEndCapture(gpu.first, &graph), cudaErrorStreamCaptureInvalidated);
  }
}

TEST_F(PlantedFault, ACaptureLeavesAStreamUnjoined) {
  cudaGraph_t graph = nullptr;
  for (const bool join : {false, true}) {
    cudaStreamBeginCapture(gpu.first, cudaStreamCaptureModeGlobal);
    Order(gpu.first, gpu.second);
    gpu.Fill(3, gpu.second);
    if (join) Order(gpu.second, gpu.first);
    EXPECT_EQ(cudaStreamEndCapture(gpu.first, &graph), join ? cudaSuccess : cudaErrorStreamCaptureUnjoined);
  }
  EXPECT_EQ(gpu.Read(gpu.first), 0);
  cudaGraphExec_t executable = nullptr;
  cudaGraphInstantiateWithFlags(&executable, graph, 0);
  cudaGraphLaunch(executable, gpu.first);
  EXPECT_CAUGHT(gpu.Read(gpu.second), "no event between");
  EXPECT_EQ(gpu.Read(gpu.first), 3);
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
}

// Returns what rank 0 ends with.
char ReduceAndBroadcast(bool second_rank_swaps) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  const auto play = [&](int rank) {
    const Gpu gpu(rank);
    ncclComm_t comm = nullptr;
    ncclCommInitRank(&comm, 2, id, rank);
    gpu.Fill(rank + 1, gpu.first);
    const bool swaps = rank == 1 && second_rank_swaps;
    if (!swaps) ncclAllReduce(gpu.memory, gpu.memory, kBytes, ncclUint8, ncclSum, comm, gpu.first);
    ncclBroadcast(gpu.memory, gpu.memory, kBytes, ncclUint8, 1, comm, gpu.first);
    if (swaps) ncclAllReduce(gpu.memory, gpu.memory, kBytes, ncclUint8, ncclSum, comm, gpu.first);
    return gpu.Read(gpu.first);
  };
  const std::jthread other(play, 1);
  return play(0);
}

TEST_F(PlantedFault, CollectivesInDifferentOrders) {
  EXPECT_CAUGHT(ReduceAndBroadcast(true), "collectives in different orders");
  EXPECT_EQ(ReduceAndBroadcast(false), 3);
}

}  // namespace
}  // namespace lockstep::gpu_double
