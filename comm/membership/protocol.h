#ifndef COMM_MEMBERSHIP_PROTOCOL_H_
#define COMM_MEMBERSHIP_PROTOCOL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "comm/launch/launch_environment.h"
#include "comm/membership/change.h"
#include "comm/wire/message.h"

// What ranks and the hub tell each other. Reading never fails: a missing field is empty or zero.
namespace lockstep::comm {

// Whose values a kCollect delivers to whom.
inline constexpr char kAllToAll[] = "all";
inline constexpr char kFirstToAll[] = "from 0";
inline constexpr char kAllToFirst[] = "to 0";

// The names of the two kCollect rounds that end a job. Plugins shut down between them, still under watch.
inline constexpr char kLeave[] = "leave";
inline constexpr char kGoodbye[] = "goodbye";
// The round after which an elastic job outlives its ranks. Each gives its GPU, and the most ranks that the job takes.
inline constexpr char kOpen[] = "Job::Open";
// What rank 0 gave to these rounds before kOpen is played back to each newcomer.
inline constexpr char kBroadcast[] = "Job::Broadcast";
inline constexpr char kRequireSame[] = "Job::RequireSame";
inline bool IsPlayedBack(std::string_view round) { return round == kBroadcast || round == kRequireSame; }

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
  // As in LaunchEnvironment.
  int local_rank = -1;
  Elasticity elasticity = Elasticity::kNone;
  int max_nodes = 0;
  bool joining = false;

  Fields Write() const;
  static Hello Read(const Fields& fields);
};

struct Roster {
  double timeout = 0;
  // The address that the receiver should advertise. Empty means that of its end of the connection.
  std::string address;
  int rank = 0;                    // The receiver's.
  int local_rank = -1;             // For a newcomer that has none: one that is free on its host.
  Fields start_up;                 // For a newcomer: the name and rank 0's value of each round that is played back.
  std::vector<Change> changes;     // Since the last roster.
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
  // For a newcomer that the job has ended without: nothing has failed, and it is to exit with this.
  std::optional<int> exit_status;

  Fields Write() const;
  static Verdict Read(const Fields& fields);
};

// A rank's notice that it leaves by itself.
struct Withdrawal {
  Change::Cause cause;
  std::string why;  // As in Change.

  Fields Write() const;
  static Withdrawal Read(const Fields& fields);
};

// What a worker tells its own agent, to which the exit status of a user's program could mean anything.
struct Report {
  enum class Event {
    kMet,         // It is through the rendezvous.
    kCheckpoint,  // The run has saved new steps.
    kWithdrew,
    kEnded,   // Its job has ended in good order.
    kFailed,  // Its job has failed, or has dropped it.
  };

  Event event = Event::kMet;
  std::string address;                            // With kMet: where the others reach it, if it was admitted.
  absl::StatusCode code = absl::StatusCode::kOk;  // With kFailed: the verdict's.
  int local_rank = 0;

  Fields Write() const;
  static Report Read(const Fields& fields);
};

// Whether a job that failed with this might not fail again.
bool MayPass(absl::StatusCode code);

std::string WriteStatus(const absl::Status& status);
absl::Status ReadStatus(std::string_view packed);

// Marks an error as one that another rank of the node prints.
absl::Status Muted(absl::Status error, bool muted = true);
bool IsMuted(const absl::Status& error);

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_PROTOCOL_H_
