#ifndef TRAINERS_BACKEND_NEGOTIATOR_H_
#define TRAINERS_BACKEND_NEGOTIATOR_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "trainers/api/client.h"
#include "trainers/backend/request.h"

namespace lockstep::trainers {

// Runs a program's own collectives in the background. In each cycle the ranks tell each other what they have submitted,
// and run, in rank 0's order, what all of them have. So ranks may submit named collectives in any order, and tensors
// that don't match give an error that names the ranks, where a library would hang or give a wrong result.
//
// Any thread may call any method.
class Negotiator {
 public:
  struct Work {
    Request collective;
    std::string name;
    SideStream::Mark ready;  // On a GPU, the submitter's stream at the call.
    SideStream::Mark done;   // On a GPU, set before an OK result.
    // These need the queue's mutex.
    bool awaited = false;
    std::optional<absl::Status> result;
  };

  // Connects for tensors on the CPU. From now on, the job of `client` is this queue's alone.
  static absl::StatusOr<std::unique_ptr<Negotiator>> Start(Client& client);
  ~Negotiator() { Stop(); }
  // Fails the job, unless a collective of the kind kLeave has ended it. Afterwards `client` may be destroyed.
  void Stop();

  // Collectives without a name are matched by their order.
  absl::StatusOr<std::shared_ptr<Work>> Submit(Request collective, const std::string& name);
  // The result, if it comes in time. Ranks that disagree fail only that collective; any other error fails the job.
  // On a GPU the result comes once all ranks have called the collective and it is enqueued. The caller's current
  // stream then waits for it, and the host does not.
  std::optional<absl::Status> Wait(Work& work, std::chrono::duration<double> limit);
  // After a Wait with an OK result, whether the GPU has done the work too.
  static bool HasFinished(const Work& work) { return work.done == nullptr || work.done->query(); }

 private:
  // What a rank says of a work in a cycle.
  struct Offer {
    std::string name, signature;
    bool awaited = false;
    int64_t rows = 0;  // That an exchange sends to this rank.
  };
  using Works = std::vector<std::shared_ptr<Work>>;

  explicit Negotiator(Client& client) : client_(client), ranks_(client.job().size()) {}

  void Serve();
  absl::Status Cycle();
  absl::StatusOr<std::vector<std::vector<Offer>>> Negotiate(Works& works);
  absl::Status AwaitMore(const std::vector<std::vector<Offer>>& offers);
  absl::Status Run(const Works& group);
  absl::StatusOr<RequestExecutor*> ExecutorFor(at::Device device);
  void Complete(const Works& works, const absl::Status& result);

  Client& client_;
  const int ranks_;
  // The thread's alone.
  std::optional<Group> gpu_group_;
  std::optional<RequestExecutor> on_cpu_, on_gpu_;
  std::optional<std::chrono::steady_clock::time_point> stuck_since_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Works pending_;
  int64_t unnamed_ = 0;
  std::optional<at::Device> gpu_;
  absl::Status ended_;  // Why no more can be submitted.
  std::thread thread_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_BACKEND_NEGOTIATOR_H_
