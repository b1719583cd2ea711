#include "comm/agent/quorum.h"

#include <chrono>
#include <memory>
#include <thread>

#include "base/status.h"

namespace lockstep::comm {
namespace {

absl::Status AwaitNodes(Job& job, std::chrono::duration<double> timeout) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kLastCall(5);
  const LaunchEnvironment& place = job.environment();
  RETURN_IF_ERROR(job.Open("", place.max_nodes));
  const Clock::time_point start = Clock::now();
  for (Clock::time_point enough_since = start; job.available_nodes() < place.max_nodes;) {
    if (job.available_nodes() < place.min_nodes) enough_since = Clock::now();
    if (Clock::now() - enough_since > kLastCall) break;
    if (enough_since - start > timeout) {
      return absl::DeadlineExceededError(absl::StrCat(
          "only ", job.available_nodes(), " of the ", place.min_nodes, " nodes that the run needs have come in ",
          timeout.count(), " s.\nStart more nodes, lower MIN in --nnodes, or raise --timeout."));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return job.Regroup(/*admit=*/true, [] {}).status();
}

}  // namespace

absl::StatusOr<Quorum> AwaitQuorum(const LaunchEnvironment& node, const JobOptions& options) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Job> job, Job::Join(node, options));
  const absl::Status met =
      node.joining ? job->AwaitAdmission("", [] {}, [] { return false; }).status() : AwaitNodes(*job, options.timeout);
  if (!met.ok()) return job->Fail(met);
  // A node that came too late exits with this status.
  RETURN_IF_ERROR(job->Leave(/*exit_status=*/1));
  return Quorum{job->size(), job->rank(), job->address()};
}

}  // namespace lockstep::comm
