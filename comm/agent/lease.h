#ifndef COMM_AGENT_LEASE_H_
#define COMM_AGENT_LEASE_H_

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"

// The right to lead a run, as files in a folder that its nodes share. Each leader makes the file of the next
// generation, which only one can, and rewrites it several times a second. That takes no file lock, which NFS may take
// from a node that lives or leave with one that is dead, and no agreement of clocks.
namespace lockstep::comm {

struct LeaseState {
  int64_t generation = 0;  // 0 if nobody has led.
  int64_t beat = 0;
  bool held = false;                // Whether its leader has not given it up. It may have died.
  std::optional<int> final_status;  // What the leader has exited with, if the run is over.
  std::string address;              // Of a leader that has taken over.
  std::string job;                  // Tells one command from another, or is empty.

  bool operator==(const LeaseState&) const = default;
};

LeaseState ReadNewestLease(const std::filesystem::path& folder);

class Lease {
 public:
  // Holds the lease until it is destroyed. The error is kAlreadyExists if another has made this generation.
  static absl::StatusOr<std::unique_ptr<Lease>> Take(const std::filesystem::path& folder, LeaseState state);
  ~Lease();

  int64_t generation() const { return generation_; }
  void set_final_status(int status) { final_status_ = status; }

 private:
  Lease(std::filesystem::path file, LeaseState state);
  void Write() const;

  const std::filesystem::path file_;
  const int64_t generation_;
  LeaseState state_;  // The thread's, while that runs.
  std::optional<int> final_status_;
  std::atomic<bool> ending_ = false;
  std::thread renewer_;
};

}  // namespace lockstep::comm

#endif  // COMM_AGENT_LEASE_H_
