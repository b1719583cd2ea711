#include "comm_plugins/conformance/rank.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

namespace lockstep::conformance {
namespace {

// Keeps elements aligned.
constexpr size_t kGuardSize = 16;
constexpr uint8_t kGuardByte = 0xa5;

// From the CUDA runtime's ABI.
constexpr unsigned kNonBlockingStream = 1;
constexpr int kHostToDevice = 1;
constexpr int kDeviceToHost = 2;

std::string NameOf(LockstepCode code) {
  const char* const names[] = {"OK", "PENDING", "INVALID_ARGUMENT", "UNSUPPORTED", "TIMED_OUT", "ABORTED", "FAILED"};
  return code >= 0 && code <= LOCKSTEP_FAILED ? std::string("LOCKSTEP_") + names[code] : std::to_string(code);
}

}  // namespace

Rank::Rank(const Plugin& plugin, const Job& job, int rank)
    : api(*plugin.table), job(job), rank(rank), size(job.size), handle_(plugin.handle), board_(BoardOf(job)) {}

void Rank::Begin(const std::string& step) const {
  std::ofstream(job.folder + "/steps-" + std::to_string(rank), std::ios::app) << step << '\n';
}

void Rank::Fail(const std::string& problem) const {
  board_.Set(ResultKey(rank), problem);
  std::fflush(nullptr);
  _exit(1);
}

void Rank::Require(bool condition, const std::string& problem) const {
  if (!condition) Fail(problem);
}

void Rank::Expect(LockstepCode expected, const std::string& what,
                  const std::function<LockstepCode(LockstepError*)>& call) const {
  LockstepError error = {};
  const LockstepCode code = call(&error);
  const std::string message(error.message, strnlen(error.message, sizeof error.message));
  if (code != expected) Fail(what + " returned " + NameOf(code) + ", not " + NameOf(expected) + ": " + message);
  if (code > LOCKSTEP_PENDING && message.empty()) Fail(what + " failed as it should, but left no message");
}

void Rank::Post(const std::string& event) const { Require(board_.Set(event), "can't write to " + job.folder); }

void Rank::Await(const std::string& event) const {
  Require(board_.Get(event, job.timeout_ms).has_value(), "waited in vain for the event '" + event + "'");
}

void* Rank::FindCuda(const char* function) const {
  // The one that the plugin calls: its own, or else the process's, which may be preloaded, or else its libraries'.
  const auto library_of = [](void* symbol) {
    Dl_info info = {};
    return dladdr(symbol, &info) != 0 ? info.dli_fbase : nullptr;
  };
  void* address = dlsym(handle_, function);
  void* const global = dlsym(RTLD_DEFAULT, function);
  if (global != nullptr && library_of(address) != library_of(dlsym(handle_, LOCKSTEP_COMM_SYMBOL))) address = global;
  if (address == nullptr) Fail(std::string("neither the plugin nor LibTorch has ") + function + ". Link libcudart.so.");
  return address;
}

void Rank::CheckCuda(const char* function, int result) const {
  if (result == 0) return;
  Fail(std::string(function) +
       " failed: " + reinterpret_cast<const char* (*)(int)>(FindCuda("cudaGetErrorString"))(result));
}

void Rank::Prepare() {
  if (!job.cuda) return;
  Begin("looking for a GPU");
  int count = 0;
  Cuda("cudaGetDeviceCount", &count);
  Require(count > 0, "there is no GPU");
  device_ = rank % count;
  // NCCL lets ranks share a GPU only if it takes them for different hosts.
  if (count < size) setenv("NCCL_HOSTID", ("rank-" + std::to_string(rank)).c_str(), 1);
  Cuda("cudaSetDevice", device_);
  Cuda("cudaStreamCreateWithFlags", &stream, kNonBlockingStream);
  Cuda("cudaStreamCreateWithFlags", &reading_stream, kNonBlockingStream);
}

LockstepConfig Rank::Config() const {
  return {sizeof(LockstepConfig), rank, size, device_, nullptr, "lo", "127.0.0.1", job.timeout_ms};
}

LockstepCode Rank::TryCreate(const std::string& name, LockstepConfig config, LockstepComm** created,
                             LockstepError* error) const {
  FileStore store(job.folder + "/" + name + "-");
  const LockstepStore callbacks = store.Callbacks();
  if (api.describe()->flags & LOCKSTEP_NEEDS_STORE) config.store = &callbacks;
  return api.create(&config, created, error);
}

LockstepComm* Rank::Create(const std::string& name, const LockstepConfig& config) const {
  Begin("creating a communicator");
  LockstepComm* created = nullptr;
  Expect(LOCKSTEP_OK, "create", [&](LockstepError* error) { return TryCreate(name, config, &created, error); });
  return created;
}

LockstepWork* Rank::Start(const Collective& collective) const {
  LockstepWork* work = nullptr;
  const LockstepCall call = {sizeof call, stream, &work};
  Expect(LOCKSTEP_OK, "starting a collective", [&](LockstepError* error) { return collective(&call, error); });
  Require(work != nullptr, "a collective started but returned no work");
  return work;
}

void Rank::Finish(LockstepWork* work) const {
  Expect(LOCKSTEP_OK, "wait", [&](LockstepError* error) { return api.wait(comm, work, LOCKSTEP_FOREVER, error); });
  Expect(LOCKSTEP_OK, "test after wait", [&](LockstepError* error) { return api.test(comm, work, error); });
  api.release(comm, work);
}

LockstepCode Rank::RunBlocking(const Collective& collective, LockstepError* error) const {
  const LockstepCall call = {sizeof call, stream, nullptr};
  return collective(&call, error);
}

void Rank::Run(const Collective& collective) {
  // The ranks differ, as the ABI allows. An odd period keeps the turns from following the checks' loops.
  const int turn = (runs_++ + rank) % 5;
  if (turn < 2)
    return Expect(LOCKSTEP_OK, "a blocking collective",
                  [&](LockstepError* error) { return RunBlocking(collective, error); });
  LockstepWork* const work = Start(collective);
  if (turn == 2) return Finish(work);
  Expect(LOCKSTEP_OK, turn == 3 ? "stream_wait" : "test", [&](LockstepError* error) {
    if (turn == 3) return api.stream_wait(comm, work, reading_stream, error);
    LockstepCode code = LOCKSTEP_PENDING;
    while ((code = api.test(comm, work, error)) == LOCKSTEP_PENDING) usleep(50);
    return code;
  });
  api.release(comm, work);
  if (job.cuda) Cuda("cudaStreamSynchronize", reading_stream);
}

Buffer::Buffer(const Rank& rank, const Bytes& contents)
    : rank_(rank), host_(contents.size() + 2 * kGuardSize, kGuardByte) {
  if (rank.job.cuda) rank.Cuda("cudaMalloc", &device_, host_.size());
  Write(contents);
}

Buffer::~Buffer() {
  if (device_ != nullptr) rank_.Cuda("cudaFree", device_);
}

uint8_t* Buffer::data() const {
  if (host_.size() == 2 * kGuardSize) return nullptr;
  return (device_ != nullptr ? static_cast<uint8_t*>(device_) : const_cast<uint8_t*>(host_.data())) + kGuardSize;
}

void Buffer::Write(const Bytes& contents) {
  std::ranges::copy(contents, host_.begin() + kGuardSize);
  if (device_ != nullptr)
    rank_.Cuda("cudaMemcpyAsync", device_, host_.data(), host_.size(), kHostToDevice, rank_.stream);
}

Bytes Buffer::Read() const {
  Bytes all = host_;
  if (device_ != nullptr) {
    rank_.Cuda("cudaMemcpyAsync", all.data(), device_, all.size(), kDeviceToHost, rank_.reading_stream);
    rank_.Cuda("cudaStreamSynchronize", rank_.reading_stream);
  }
  for (size_t i = 0; i < kGuardSize; ++i) {
    if (all[i] != kGuardByte || all[all.size() - 1 - i] != kGuardByte) rank_.Fail("bytes beside a buffer are wrong");
  }
  return {all.begin() + kGuardSize, all.end() - kGuardSize};
}

void Buffer::ExpectToHold(const Bytes& expected) const {
  const Bytes actual = Read();
  if (actual == expected) return;
  const auto [found, wanted] = std::ranges::mismatch(actual, expected);
  rank_.Fail("byte " + std::to_string(found - actual.begin()) + " of " + std::to_string(actual.size()) + " is " +
             std::to_string(*found) + ", not " + std::to_string(*wanted));
}

Bytes Pattern(size_t size, uint32_t seed) {
  Bytes bytes(size);
  uint32_t state = (seed + 1) * 2654435761u;
  for (uint8_t& byte : bytes) byte = (state = state * 1664525 + 1013904223) >> 24;
  return bytes;
}

}  // namespace lockstep::conformance
