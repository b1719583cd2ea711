// One process of a scenario, and what the checks need of it.
#ifndef LOCKSTEP_COMM_PLUGINS_CONFORMANCE_RANK_H_
#define LOCKSTEP_COMM_PLUGINS_CONFORMANCE_RANK_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/conformance/file_store.h"

namespace lockstep::conformance {

using Bytes = std::vector<uint8_t>;

// Starts one collective on the communicator.
using Collective = std::function<LockstepCode(const LockstepCall*, LockstepError*)>;

struct Plugin {
  std::string path;
  void* handle;
  const LockstepPlugin* table;
};

struct Job {
  std::string folder;
  int size;
  bool cuda;
  int64_t timeout_ms;
};

// What a rank posts under ResultKey when it has passed. Anything else there says why it failed.
inline constexpr char kPassed[] = "passed";
inline std::string ResultKey(int rank) { return "result " + std::to_string(rank); }
inline FileStore BoardOf(const Job& job) { return FileStore(job.folder + "/board-"); }

class Rank {
 public:
  Rank(const Plugin& plugin, const Job& job, int rank);

  // Names what is being checked, for the report of a failure, crash or hang.
  void Begin(const std::string& step) const;

  // These post the failure and end the process.
  [[noreturn]] void Fail(const std::string& problem) const;
  void Require(bool condition, const std::string& problem) const;
  void Expect(LockstepCode expected, const std::string& what,
              const std::function<LockstepCode(LockstepError*)>& call) const;

  // Signals between the ranks that don't go through the plugin.
  void Post(const std::string& event) const;
  void Await(const std::string& event) const;

  // Chooses the GPU, if the job has any. Nothing before it touches CUDA, so the process can still fork.
  void Prepare();
  LockstepConfig Config() const;
  // Ranks that give the same name share a store.
  LockstepCode TryCreate(const std::string& name, LockstepConfig config, LockstepComm** created,
                         LockstepError* error) const;
  LockstepComm* Create(const std::string& name, const LockstepConfig& config) const;

  LockstepWork* Start(const Collective& collective) const;
  // Waits for the work and releases it.
  void Finish(LockstepWork* work) const;
  LockstepCode RunBlocking(const Collective& collective, LockstepError* error) const;
  // Runs a collective to its end: by turns blocking, or through wait, test or stream_wait.
  void Run(const Collective& collective);

  // Calls the CUDA runtime that the plugin uses, which needs no CUDA to build. Give each argument its exact type.
  template <typename... Arguments>
  void Cuda(const char* function, Arguments... arguments) const {
    CheckCuda(function, reinterpret_cast<int (*)(Arguments...)>(FindCuda(function))(arguments...));
  }

  const LockstepPlugin& api;
  const Job job;
  const int rank;
  const int size;
  LockstepComm* comm = nullptr;
  // Buffers are filled on the first and read on the second, so a wait that the plugin leaves out shows.
  void* stream = nullptr;
  void* reading_stream = nullptr;

 private:
  void* FindCuda(const char* function) const;
  void CheckCuda(const char* function, int result) const;

  void* const handle_;
  const FileStore board_;
  int device_ = -1;
  int runs_ = 0;
};

// Memory of the job's kind, with guard bytes on both sides.
class Buffer {
 public:
  Buffer(const Rank& rank, const Bytes& contents);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  // Null if the buffer is empty.
  uint8_t* data() const;
  void Write(const Bytes& contents);
  Bytes Read() const;
  void ExpectToHold(const Bytes& expected) const;

 private:
  const Rank& rank_;
  Bytes host_;
  void* device_ = nullptr;
};

// Bytes that differ by seed and place, so that any in the wrong spot show.
Bytes Pattern(size_t size, uint32_t seed);

}  // namespace lockstep::conformance

#endif  // LOCKSTEP_COMM_PLUGINS_CONFORMANCE_RANK_H_
