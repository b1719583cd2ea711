#ifndef COMM_TESTING_RANKS_H_
#define COMM_TESTING_RANKS_H_

#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "comm/communicator.h"
#include "comm/job.h"
#include "comm/testing/test_plugin.h"

namespace lockstep::comm {

// Runs `body` on `size` threads, each a rank with a Job of its own. A rank whose body succeeds leaves; any other fails
// the job. Returns, by rank, what Leave or Fail returned. A last resort ends the test unless `options` has its own.
std::vector<absl::Status> RunJobs(int size, const std::function<absl::Status(Job&)>& body, JobOptions options = {});

// The same, with each rank connected through TestPlugin(memory). With kCuda, all claim GPU 0.
std::vector<absl::Status> RunRanks(int size, const std::function<absl::Status(Job&, Communicator&)>& body,
                                   TestMemory memory = TestMemory::kHost, JobOptions options = {});

}  // namespace lockstep::comm

#endif  // COMM_TESTING_RANKS_H_
