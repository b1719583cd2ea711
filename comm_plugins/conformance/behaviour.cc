#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <deque>
#include <string>
#include <thread>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/conformance/checks.h"
#include "comm_plugins/conformance/rank.h"

namespace lockstep::conformance {
namespace {

constexpr size_t kBytes = 100003;

// Adds up a buffer of kBytes in place.
Collective Sum(const Rank& self, const Buffer& buffer) {
  return [&](const LockstepCall* call, LockstepError* error) {
    return self.api.all_reduce(self.comm, buffer.data(), buffer.data(), kBytes, LOCKSTEP_U8, LOCKSTEP_SUM, call, error);
  };
}

void ExpectPending(const Rank& self, LockstepWork* work, int64_t timeout_ms) {
  self.Expect(LOCKSTEP_PENDING, "test", [&](LockstepError* error) { return self.api.test(self.comm, work, error); });
  self.Expect(LOCKSTEP_PENDING, "wait",
              [&](LockstepError* error) { return self.api.wait(self.comm, work, timeout_ms, error); });
}

void CheckBadArguments(Rank& self) {
  self.Begin("bad arguments are refused and do no harm");
  const Buffer buffer(self, Bytes(8));
  const auto expect_refusal = [&](const std::string& what, const Collective& collective) {
    self.Expect(LOCKSTEP_INVALID_ARGUMENT, what,
                [&](LockstepError* error) { return self.RunBlocking(collective, error); });
  };
  expect_refusal("all_reduce of an unknown type", [&](const LockstepCall* call, LockstepError* error) {
    return self.api.all_reduce(self.comm, buffer.data(), buffer.data(), 1, 1000, LOCKSTEP_SUM, call, error);
  });
  expect_refusal("an unknown reduction", [&](const LockstepCall* call, LockstepError* error) {
    return self.api.all_reduce(self.comm, buffer.data(), buffer.data(), 1, LOCKSTEP_U8, -1, call, error);
  });
  expect_refusal("broadcast from no rank", [&](const LockstepCall* call, LockstepError* error) {
    return self.api.broadcast(self.comm, buffer.data(), 1, self.size, call, error);
  });
  LockstepConfig config = self.Config();
  config.rank = self.size;
  self.Expect(LOCKSTEP_INVALID_ARGUMENT, "create with a rank out of range", [&](LockstepError* error) {
    LockstepComm* unused = nullptr;
    return self.TryCreate("refused", config, &unused, error);
  });
  self.Run(Barrier(self));
}

void CheckOrder(Rank& self) {
  self.Begin("collectives run in order, from any thread, also when released early");
  const Buffer buffer(self, Bytes(kBytes, 1));
  LockstepWork* first = nullptr;
  std::thread([&] { first = self.Start(Sum(self, buffer)); }).join();
  self.api.release(self.comm, self.Start(Sum(self, buffer)));
  std::thread([&] {
    self.Expect(LOCKSTEP_OK, "a blocking call",
                [&](LockstepError* error) { return self.RunBlocking(Sum(self, buffer), error); });
  }).join();
  buffer.ExpectToHold(Bytes(kBytes, self.size * self.size * self.size));
  self.Finish(first);

  self.Begin("many collectives are pending, and are waited for in reverse");
  std::deque<Buffer> buffers;
  std::vector<LockstepWork*> works;
  for (int i = 0; i < 16; ++i) buffers.emplace_back(self, Bytes(kBytes, i));
  for (const Buffer& each : buffers) works.push_back(self.Start(Sum(self, each)));
  for (int i = 15; i >= 0; --i) {
    self.Finish(works[i]);
    buffers[i].ExpectToHold(Bytes(kBytes, i * self.size));
  }
}

void CheckBarrier(Rank& self) {
  self.Begin("a barrier holds every rank until the last has come");
  const int last = self.size - 1;
  for (int rank = 0; rank < last && self.rank == last; ++rank) self.Await("held " + std::to_string(rank));
  LockstepWork* const work = self.Start(Barrier(self));
  if (self.rank != last) {
    ExpectPending(self, work, 20);
    self.Post("held " + std::to_string(self.rank));
  }
  self.Finish(work);
}

void CheckProgress(Rank& self) {
  self.Begin("a collective advances while its caller does something else");
  const Buffer buffer(self, Bytes(kBytes, 1));
  LockstepWork* const work = self.Start(Sum(self, buffer));
  if (self.rank == 0) self.Await("advanced");
  self.Finish(work);
  if (self.rank == 1) self.Post("advanced");
  buffer.ExpectToHold(Bytes(kBytes, self.size));
}

void CheckSecondCommunicator(Rank& self) {
  Rank second = self;
  second.comm = self.Create("second", self.Config());
  self.Begin("two communicators are in use at once");
  const Buffer ones(self, Bytes(kBytes, 1));
  const Buffer twos(self, Bytes(kBytes, 2));
  // On GPUs, the kernels of two communicators must start in the same order everywhere.
  const bool swapped = self.rank % 2 == 1 && !self.job.cuda;
  LockstepWork* work = swapped ? nullptr : self.Start(Sum(self, ones));
  LockstepWork* const second_work = second.Start(Sum(second, twos));
  if (swapped) work = self.Start(Sum(self, ones));
  self.Finish(work);
  second.Finish(second_work);
  ones.ExpectToHold(Bytes(kBytes, self.size));
  twos.ExpectToHold(Bytes(kBytes, 2 * self.size));
  self.api.destroy(second.comm);
}

void CheckSlowPeer(Rank& self) {
  // A short time-out that create can still meet on this machine.
  const auto start = std::chrono::steady_clock::now();
  self.api.destroy(self.Create("trial", self.Config()));
  LockstepConfig config = self.Config();
  config.timeout_ms = 2000 + 2 * ((std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(1));
  const Buffer buffer(self, Bytes(kBytes, 1));
  self.Run(Barrier(self));
  Rank hurried = self;
  hurried.comm = self.Create("hurried", config);

  self.Begin("a peer that is slower than create's time-out is no failure");
  if (self.rank != 0) self.Await("waited");
  LockstepWork* const work = hurried.Start(Sum(hurried, buffer));
  if (self.rank == 0) {
    ExpectPending(hurried, work, config.timeout_ms + 200);
    self.Post("waited");
  }
  hurried.Finish(work);
  buffer.ExpectToHold(Bytes(kBytes, self.size));
  self.api.destroy(hurried.comm);
}

void Stall(const Rank& self) {
  void (*const pause)(void*) = [](void*) { usleep(30000); };
  self.Cuda("cudaLaunchHostFunc", self.stream, pause, nullptr);
}

void CheckStreams(Rank& self) {
  self.Begin("a collective follows its stream, and stream_wait holds another back");
  Buffer buffer(self, Bytes(kBytes, 0));
  Stall(self);
  buffer.Write(Bytes(kBytes, 1));
  Stall(self);
  LockstepWork* const work = self.Start(Sum(self, buffer));
  self.Expect(LOCKSTEP_OK, "stream_wait",
              [&](LockstepError* error) { return self.api.stream_wait(self.comm, work, self.reading_stream, error); });
  self.api.release(self.comm, work);
  buffer.ExpectToHold(Bytes(kBytes, self.size));
}

// As a trainer does it: the capture starts on one stream, forks to the collectives' stream, and joins by stream_wait.
void CheckGraph(Rank& self) {
  self.Begin("collectives are captured in a CUDA graph and replayed");
  constexpr int kCaptureModeGlobal = 0;
  constexpr unsigned kEventDisableTiming = 2;
  Buffer buffer(self, Bytes(kBytes, 0));
  const Buffer gathered(self, Bytes(self.size * kBytes));
  const std::vector<LockstepRegion> to(self.size, {0, kBytes});
  std::vector<LockstepRegion> from;
  for (int peer = 0; peer < self.size; ++peer) from.push_back({peer * kBytes, kBytes});
  void* fork = nullptr;
  void* graph = nullptr;
  void* executable = nullptr;
  self.Cuda("cudaEventCreateWithFlags", &fork, kEventDisableTiming);
  self.Cuda("cudaStreamSynchronize", self.stream);

  self.Cuda("cudaStreamBeginCapture", self.reading_stream, kCaptureModeGlobal);
  self.Cuda("cudaEventRecord", fork, self.reading_stream);
  self.Cuda("cudaStreamWaitEvent", self.stream, fork, 0u);
  self.api.release(self.comm, self.Start(Sum(self, buffer)));
  LockstepWork* const work = self.Start([&](const LockstepCall* call, LockstepError* error) {
    return self.api.all_to_all(self.comm, buffer.data(), to.data(), gathered.data(), from.data(), call, error);
  });
  self.Expect(LOCKSTEP_OK, "stream_wait",
              [&](LockstepError* error) { return self.api.stream_wait(self.comm, work, self.reading_stream, error); });
  self.api.release(self.comm, work);
  self.Cuda("cudaStreamEndCapture", self.reading_stream, &graph);
  self.Cuda("cudaGraphInstantiateWithFlags", &executable, graph, 0ull);

  for (const int value : {1, 2}) {
    buffer.Write(Bytes(kBytes, value));
    self.Cuda("cudaStreamSynchronize", self.stream);
    self.Cuda("cudaGraphLaunch", executable, self.reading_stream);
    gathered.ExpectToHold(Bytes(self.size * kBytes, value * self.size));
  }
  self.Cuda("cudaGraphExecDestroy", executable);
  self.Cuda("cudaGraphDestroy", graph);
  self.Cuda("cudaEventDestroy", fork);
  self.Run(Barrier(self));
}

}  // namespace

void CheckBehaviour(Rank& self) {
  CheckBadArguments(self);
  CheckOrder(self);
  CheckBarrier(self);
  CheckSecondCommunicator(self);
  if (self.size > 1) CheckProgress(self);
  if (self.size == 2) CheckSlowPeer(self);
  if (self.job.cuda) {
    CheckStreams(self);
    CheckGraph(self);
  }
}

}  // namespace lockstep::conformance
