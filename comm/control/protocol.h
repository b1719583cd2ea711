#ifndef COMM_CONTROL_PROTOCOL_H_
#define COMM_CONTROL_PROTOCOL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "comm/control/connection.h"

// What ranks and the hub tell each other. Reading never fails: a missing field is empty or zero.
namespace lockstep::comm {

// Whose values a kCollect delivers to whom.
inline constexpr char kAllToAll[] = "all";
inline constexpr char kFirstToAll[] = "from 0";
inline constexpr char kAllToFirst[] = "to 0";

// The names of the two kCollect rounds that end a job. Plugins shut down between them, still under watch.
inline constexpr char kLeave[] = "leave";
inline constexpr char kGoodbye[] = "goodbye";

struct Hello {
  std::string version;
  std::string job_id;
  int rank = 0;
  int size = 0;
  std::string host;
  std::string node_rank;
  int pid = 0;
  int restarts = 0;
  std::string launcher_id;
  bool dead = false;  // The rank died before it could come, and this is its launcher.
  Fields marks;

  Fields Write() const;
  static Hello Read(const Fields& fields);
};

struct Roster {
  double timeout = 0;
  // The address that the receiver should advertise. Empty means that of its end of the connection.
  std::string address;
  std::vector<std::string> hosts;  // By rank.
  std::vector<int> nodes;          // By rank: the lowest rank on the same node.

  Fields Write() const;
  static Roster Read(const Fields& fields);
};

// How far one rank has come on one communicator.
struct Progress {
  uint64_t started = 0;
  uint64_t finished = 0;
  std::string pending;  // Describes the oldest unfinished collective, if there is one.

  bool operator==(const Progress&) const = default;
  static Fields Write(const std::vector<Progress>& all);
  static std::vector<Progress> Read(const Fields& fields);
};

// A rank's own error.
struct Complaint {
  absl::Status error;
  // A library's error is often only the echo of a peer's death, so the hub first waits for a better cause.
  bool from_library = false;
  bool agreed = false;  // All ranks know it already, and it names its rank.

  Fields Write() const;
  static Complaint Read(const Fields& fields);
};

// Why the job failed, or why a process may not join it.
struct Verdict {
  absl::Status error;
  bool speaker = true;  // Whether the receiver is the one to print it on its node.

  Fields Write() const;
  static Verdict Read(const Fields& fields);
};

std::string WriteStatus(const absl::Status& status);
absl::Status ReadStatus(std::string_view packed);

// Marks an error as one that another rank of the node prints.
absl::Status Muted(absl::Status error, bool muted = true);
bool IsMuted(const absl::Status& error);

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_PROTOCOL_H_
