#ifndef COMM_MEMBERSHIP_DIAGNOSIS_H_
#define COMM_MEMBERSHIP_DIAGNOSIS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "comm/membership/protocol.h"

// Puts into words what went wrong in a job. Nothing here does I/O or reads a clock.
namespace lockstep::comm {

// What a rank was last known to be doing.
struct Activity {
  std::vector<Progress> progress;  // By communicator.
  std::string round;               // The name of the kCollect it waits in, or empty.

  bool InCollective() const;
  bool Waiting() const { return !round.empty() || InCollective(); }
  // "in all-reduce #7 (bucket 2, 4096 bytes)", "busy after 6 collectives".
  std::string Describe() const;
};

// "rank 2", "ranks 0-2, 5". Sorted ranks.
std::string NameRanks(const std::vector<int>& ranks);
// "rank 2 on node-b", "ranks 0-1 on node-a and rank 2 on node-b".
std::string NameRanks(const std::vector<int>& ranks, const std::vector<std::string>& hosts);

// A line for each group of ranks that do the same, each after a newline.
std::string Whereabouts(const std::vector<Activity>& activities, const std::vector<std::string>& hosts);

// An error if the ranks can be seen never to meet again: one has left or is in another round than the others.
absl::Status CheckInStep(const std::vector<Activity>& activities, const std::vector<std::string>& hosts);

// An error if, after `seconds` without progress, no rank is left that could end the others' wait.
absl::Status CheckNotStuck(const std::vector<Activity>& activities, const std::vector<std::string>& hosts,
                           double seconds);

absl::Status DiedError(const std::vector<int>& ranks, const std::vector<std::string>& hosts);
absl::Status SilentError(const std::vector<int>& ranks, const std::vector<std::string>& hosts, double seconds,
                         const std::string& whereabouts);

// The lowest rank's error, after the ranks that share it unless all do.
absl::Status FirstError(const std::map<int, absl::Status>& errors, const std::vector<std::string>& hosts);

// Libraries' errors, by rank in the order they came. One rank's is often the cause and the others' its echo, so this
// quotes each kind, the rarest and then the earliest first.
absl::Status LibraryError(const std::vector<std::pair<int, absl::Status>>& errors,
                          const std::vector<std::string>& hosts);

// An error that names the facts on which ranks differ.
absl::Status CheckSame(const std::vector<std::map<std::string, std::string>>& facts,
                       const std::vector<std::string>& hosts);

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_DIAGNOSIS_H_
