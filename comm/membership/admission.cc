#include "comm/membership/admission.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace lockstep::comm {
namespace {

std::string Who(const Hello& hello) { return absl::StrCat("process ", hello.pid, " on ", hello.host); }

bool IsOfAnotherJob(const Hello& hello, const Hello& first) {
  const bool marked = !hello.marks.empty() && !first.marks.empty();
  return hello.job_id != first.job_id ||
         (marked && std::ranges::find_first_of(hello.marks, first.marks) == hello.marks.end());
}

// The process whose place `hello` claims, or null.
const Hello* Rival(const Hello& hello, const Hello& first, std::span<const Hello* const> members) {
  if (members[hello.rank] != nullptr) return members[hello.rank];
  // Rank 0's place is kept for it, and a node's places for the workers of one launcher.
  if (hello.rank == 0 && (hello.pid != first.pid || hello.host != first.host)) return &first;
  const auto holds_node = [&](const Hello* other) {
    return other != nullptr && other->node_rank == hello.node_rank && other->launcher_id != hello.launcher_id &&
           !other->launcher_id.empty() && !hello.launcher_id.empty();
  };
  if (holds_node(&first)) return &first;
  const auto holder = std::ranges::find_if(members, holds_node);
  return holder == members.end() ? nullptr : *holder;
}

absl::Status CheckPlace(const Hello& hello, const Hello& first, std::span<const Hello* const> members, bool complete) {
  if (IsOfAnotherJob(hello, first) || complete) {
    return Invalid(Who(hello), " came as rank ", hello.rank, " to the port of another job, that of ", Who(first),
                   complete ? ", which has all its ranks" : "",
                   ".\nGive each job its own --master-port, and each node its own --node-rank.");
  }
  if (hello.size != first.size || hello.rank < 0 || hello.rank >= first.size) {
    return Invalid(Who(hello), " is in a job of ", hello.size, " ranks, and rank 0 on ", first.host, " in one of ",
                   first.size, ".\nGive all nodes the same --nnodes and --nproc-per-node, and each job its own ",
                   "--master-port.");
  }
  const Hello* rival = Rival(hello, first, members);
  if (rival == nullptr) return absl::OkStatus();
  return Invalid(rival->rank == hello.rank ? absl::StrCat("rank ", hello.rank) : "node " + hello.node_rank,
                 " is used twice: by ", Who(*rival), " and by ", Who(hello), ".\nGive each node its own --node-rank.");
}

absl::Status CheckNewcomer(const Hello& hello, const Hello& first) {
  if (IsOfAnotherJob(hello, first)) {
    return Invalid(Who(hello), " came to join another job, that of ", Who(first),
                   ".\nGive all nodes the same command and --job-id, and each job its own --master-port.");
  }
  if (first.elasticity == Elasticity::kLive) return absl::OkStatus();
  return Invalid(Who(hello), " came to join the job of ", Who(first),
                 ", which is not elastic.\nGive all nodes the same --nnodes and --elastic.");
}

}  // namespace

absl::Status CheckAdmission(const Hello& hello, const Hello& first, std::span<const Hello* const> members) {
  if (hello.version != first.version) {
    return Invalid(Who(hello), " is Lockstep ", hello.version, ", and rank 0 on ", first.host, " is ", first.version,
                   ".\nInstall the same release on all nodes.");
  }
  if (hello.joining) return CheckNewcomer(hello, first);
  const bool complete = std::ranges::count(members, nullptr) == 0;
  absl::Status place = CheckPlace(hello, first, members, complete);
  if (place.ok()) return place;
  if (hello.restarts > first.restarts || (complete && hello.restarts > 0)) return absl::AbortedError(place.message());
  return hello.restarts < first.restarts && !complete ? absl::UnavailableError(place.message()) : place;
}

}  // namespace lockstep::comm
