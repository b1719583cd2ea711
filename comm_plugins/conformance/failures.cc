#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <thread>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/conformance/checks.h"
#include "comm_plugins/conformance/rank.h"

namespace lockstep::conformance {
namespace {

// More than a socket holds, so that a peer is lost in the middle of a message.
constexpr size_t kBytes = size_t{8} << 20;

void Connect(Rank& self) {
  self.Prepare();
  self.comm = self.Create("first", self.Config());
  self.Run(Barrier(self));
}

// Lets the call that is to be interrupted begin first.
std::jthread AbortSoon(const Rank& self) {
  return std::jthread([&self] {
    usleep(50000);
    self.api.abort(self.comm);
  });
}

void ExpectBrokenThenDestroy(Rank& self, LockstepCode code) {
  self.Begin("a broken communicator refuses collectives");
  LockstepWork* work = nullptr;
  const LockstepCall call = {sizeof call, self.stream, &work};
  self.Expect(code, "a later collective",
              [&](LockstepError* error) { return self.api.barrier(self.comm, &call, error); });
  self.Expect(code, "a later blocking collective",
              [&](LockstepError* error) { return self.RunBlocking(Barrier(self), error); });
  self.api.abort(self.comm);
  self.Begin("a broken communicator frees its stream, and is destroyed without its peers");
  if (self.job.cuda) self.Cuda("cudaStreamSynchronize", self.stream);
  self.api.destroy(self.comm);
}

// Only rank 0 goes on. The others stay alive, but never start the collective.
bool ConnectAndDesert(Rank& self) {
  Connect(self);
  self.Post("idle " + std::to_string(self.rank));
  for (int rank = 0; rank < self.size; ++rank) self.Await("idle " + std::to_string(rank));
  return self.rank == 0;
}

// Returns the failure of the first collective that has one. Those before it must be right.
LockstepCode ReduceUntilFailure(Rank& self, const Buffer& send, Buffer& receive) {
  const Bytes zeros(kBytes);
  const Bytes expected(kBytes, self.size);
  LockstepError error = {};
  while (true) {
    receive.Write(zeros);
    const LockstepCall call = {sizeof call, self.stream, nullptr};
    const LockstepCode code =
        self.api.all_reduce(self.comm, send.data(), receive.data(), kBytes, LOCKSTEP_U8, LOCKSTEP_MAX, &call, &error);
    if (code != LOCKSTEP_OK) return code;
    receive.ExpectToHold(expected);
  }
}

// The last rank gets the signal amid traffic. It runs in a child, as an mpirun would end the job if it saw a rank die.
void CheckLostPeer(Rank& self, int signal) {
  const bool victim = self.rank == self.size - 1;
  if (victim) {
    const pid_t child = fork();
    self.Require(child >= 0, "can't fork");
    if (child > 0) {
      self.Await("busy");
      kill(child, signal);
      waitpid(child, nullptr, WUNTRACED);
      return self.Post("lost");
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
  }
  Connect(self);
  const Buffer send(self, Bytes(kBytes, self.rank + 1));
  Buffer receive(self, Bytes(kBytes));
  self.Begin("losing a peer ends a collective, by itself or on abort");
  self.Run(Barrier(self));
  // The host's heartbeat.
  std::jthread watchdog([&] {
    self.Await("lost");
    usleep(200000);
    self.api.abort(self.comm);
  });
  const std::jthread trigger([&] {
    usleep(30000);
    if (self.rank == 0) self.Post("busy");
  });
  const LockstepCode code = ReduceUntilFailure(self, send, receive);
  self.Require(!victim, "a collective failed before any rank was lost");
  self.Require(code == LOCKSTEP_FAILED || code == LOCKSTEP_ABORTED, "all_reduce returned code " + std::to_string(code));
  watchdog.join();
  ExpectBrokenThenDestroy(self, code);
}

}  // namespace

void CheckAbortOfWait(Rank& self) {
  if (!ConnectAndDesert(self)) return;
  self.Begin("abort ends a wait, and fails all pending work");
  LockstepWork* const works[] = {self.Start(Barrier(self)), self.Start(Barrier(self))};
  std::jthread aborter = AbortSoon(self);
  for (LockstepWork* work : works) {
    self.Expect(LOCKSTEP_ABORTED, "wait",
                [&](LockstepError* error) { return self.api.wait(self.comm, work, LOCKSTEP_FOREVER, error); });
    self.Expect(LOCKSTEP_ABORTED, "test", [&](LockstepError* error) { return self.api.test(self.comm, work, error); });
    self.api.release(self.comm, work);
  }
  aborter.join();
  ExpectBrokenThenDestroy(self, LOCKSTEP_ABORTED);
}

void CheckAbortOfBlockingCall(Rank& self) {
  if (!ConnectAndDesert(self)) return;
  const Buffer buffer(self, Bytes(kBytes));
  self.Begin("abort ends a blocking collective");
  std::jthread aborter = AbortSoon(self);
  self.Expect(LOCKSTEP_ABORTED, "all_gather", [&](LockstepError* error) {
    const LockstepCall call = {sizeof call, self.stream, nullptr};
    return self.api.all_gather(self.comm, buffer.data(), buffer.data(), kBytes / self.size, &call, error);
  });
  aborter.join();
  ExpectBrokenThenDestroy(self, LOCKSTEP_ABORTED);
}

void CheckDeadPeer(Rank& self) { CheckLostPeer(self, SIGKILL); }

void CheckFrozenPeer(Rank& self) { CheckLostPeer(self, SIGSTOP); }

void CheckMissingPeer(Rank& self) {
  // With a store each, every rank waits in vain. With none they would find each other.
  if (self.rank != 0 && !(self.api.describe()->flags & LOCKSTEP_NEEDS_STORE)) return;
  self.Prepare();
  self.Begin("create gives up on a rank that never comes");
  LockstepConfig config = self.Config();
  config.timeout_ms = 300;
  self.Expect(LOCKSTEP_TIMED_OUT, "create", [&](LockstepError* error) {
    return self.TryCreate("only" + std::to_string(self.rank), config, &self.comm, error);
  });
}

void CheckLoneProcess(Rank& self) {
  self.Prepare();
  self.Begin("a lone process that is told it has a peer must not carry on alone");
  LockstepConfig config = self.Config();
  config.size = 2;
  const bool waits = self.api.describe()->flags & LOCKSTEP_NEEDS_STORE;
  if (waits) config.timeout_ms = 100;
  self.Expect(waits ? LOCKSTEP_TIMED_OUT : LOCKSTEP_FAILED, "create",
              [&](LockstepError* error) { return self.TryCreate("lone", config, &self.comm, error); });
}

}  // namespace lockstep::conformance
