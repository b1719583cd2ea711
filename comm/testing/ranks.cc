#include "comm/testing/ranks.h"

#include <thread>

#include "base/status.h"
#include "comm/launch/launch_environment.h"

namespace lockstep::comm {

std::vector<absl::Status> RunJobs(int size, const std::function<absl::Status(Job&)>& body, JobOptions options) {
  const std::string job_id = NewJobId();
  const auto run = [&](int rank) -> absl::Status {
    const LaunchEnvironment environment{.rank = rank, .size = size, .one_host = true, .job_id = job_id};
    ASSIGN_OR_RETURN(const std::unique_ptr<Job> job, Job::Join(environment, options));
    const absl::Status status = body(*job);
    return status.ok() ? job->Leave() : job->Fail(status);
  };
  std::vector<absl::Status> results(size);
  std::vector<std::thread> threads;
  for (int rank = 0; rank < size; ++rank) threads.emplace_back([&, rank] { results[rank] = run(rank); });
  for (std::thread& thread : threads) thread.join();
  return results;
}

std::vector<absl::Status> RunRanks(int size, const std::function<absl::Status(Job&, Communicator&)>& body,
                                   TestMemory memory, JobOptions options) {
  const auto connect_and_run = [&](Job& job) -> absl::Status {
    ASSIGN_OR_RETURN(Communicator * communicator, job.Connect(TestPlugin(memory), static_cast<int>(memory) - 1));
    return body(job, *communicator);
  };
  return RunJobs(size, connect_and_run, std::move(options));
}

}  // namespace lockstep::comm
