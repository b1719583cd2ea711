#ifndef TRAINERS_BACKEND_REQUEST_H_
#define TRAINERS_BACKEND_REQUEST_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "trainers/device/side_stream.h"
#include "trainers/sync/collectives.h"
#include "trainers/sync/reduction.h"

// The collectives that torch.distributed's and Horovod's calls come down to. No result depends on the plugin.
namespace lockstep::trainers {

struct Request {
  enum class Kind { kAllReduce, kBroadcast, kExchange, kBarrier, kLeave };
  enum class Op { kSum, kProduct, kMin, kMax, kAnd, kOr, kXor };

  Kind kind = Kind::kBarrier;
  std::string call;   // What the program called, for errors.
  at::Tensor tensor;  // Of any layout. An all-reduce and a broadcast write it.
  Op op = Op::kSum;
  int root = 0;
  // An exchange sends splits[r] rows of `tensor` to rank r, or without splits all of it to all. `output` is resized
  // for what comes, and `received` then has the rows from each rank.
  std::vector<int64_t> splits;
  at::Tensor output;
  std::vector<int64_t> received;

  // All that ranks must agree on, in words.
  std::string Signature() const;
  // Fails if it is wrong whatever the other ranks do.
  absl::Status Check(int ranks) const;
  // Whether it is a sum of floating-point numbers, which goes through the ordered reduction.
  bool IsOrderedSum() const;
  int64_t RowsFor(int rank) const { return splits.empty() ? tensor.size(0) : splits[rank]; }
};

// Runs collectives on one device's tensors. On a GPU they are only enqueued, on a stream of their own.
class RequestExecutor {
 public:
  // `collectives` outlives it.
  explicit RequestExecutor(Collectives& collectives)
      : collectives_(collectives), sum_(NewOrderedSum(collectives)), stream_(collectives.device()) {}

  // One collective, or ordered sums of one type, which then travel as one message. On a GPU they follow all that
  // comes before the marks in `ready`, and the mark that it returns follows them.
  absl::StatusOr<SideStream::Mark> Run(std::span<Request* const> group, std::span<const SideStream::Mark> ready);
  absl::Status Drain() { return collectives_.Drain(); }

 private:
  absl::Status Enqueue(std::span<Request* const> group);
  absl::Status Sum(std::span<Request* const> group);
  absl::Status Fold(const Request& collective);
  absl::Status Exchange(const Request& collective);

  Collectives& collectives_;
  std::unique_ptr<Reduction> sum_;
  SideStream stream_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_BACKEND_REQUEST_H_
