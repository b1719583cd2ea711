#ifndef TRAINERS_SYNC_COLLECTIVES_H_
#define TRAINERS_SYNC_COLLECTIVES_H_

#include <ATen/core/Tensor.h>

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "comm/communicator.h"
#include "trainers/sync/scratch.h"

namespace lockstep::trainers {

// The elements of a tensor without gaps or overlaps, as a view. Unlike view(-1), it gives a single one the stride 1.
inline at::Tensor InMemoryOrder(const at::Tensor& values) { return values.as_strided({values.numel()}, {1}); }

// The bytes of such a tensor, as a view.
inline at::Tensor AsBytes(const at::Tensor& values) { return InMemoryOrder(values).view(at::kByte); }

// Collectives on contiguous tensors of one device, ordered on the calling thread's current stream. A GPU's tensors
// reach a host-only plugin through pinned memory. Any thread may call, but never two at once. One rank alone
// makes no call of the plugin.
class Collectives {
 public:
  Collectives(comm::Communicator& communicator, at::Device device)
      : Collectives(communicator, device, /*staged=*/device.is_cuda() && communicator.cuda_device() < 0) {}
  Collectives(comm::Communicator& communicator, at::Device device, bool staged)
      : communicator_(communicator), device_(device), staged_(staged) {}

  int rank() const { return communicator_.rank(); }
  int size() const { return communicator_.size(); }
  at::Device device() const { return device_; }
  // By rank, any number that is the same for the ranks of a node. Until it is set, all share one.
  const std::vector<int>& nodes() const { return nodes_; }
  void set_nodes(std::vector<int> nodes) { nodes_ = std::move(nodes); }
  // Whether a call holds its thread until the peers have answered.
  bool blocking() const { return size() > 1 && communicator_.cuda_device() < 0; }

  absl::Status AllReduce(const at::Tensor& values, comm::ReduceOp op, std::string_view label);
  // `values` may have any layout.
  absl::Status Broadcast(const at::Tensor& values, std::string_view label, int root = 0);
  // `all` is size() equal parts, of which this rank has filled its own.
  absl::Status AllGather(const at::Tensor& all, std::string_view label);
  // As Communicator::AllToAll, on one-dimensional tensors.
  absl::Status AllToAll(const at::Tensor& send, std::span<const comm::Slice> to, const at::Tensor& receive,
                        std::span<const comm::Slice> from, std::string_view label);
  // Every rank's `value`, along a new first dimension.
  absl::StatusOr<at::Tensor> Stack(const at::Tensor& value, std::string_view label);

  // Every rank's `value`, which has one size on all. It passes through host memory only, so it waits for no stream.
  absl::StatusOr<std::vector<std::string>> AllGatherOnHost(std::string value, std::string_view label);
  // Keeps each flag that all ranks have set, likewise.
  absl::Status IntersectOnHost(std::span<uint8_t> flags, std::string_view label);

  absl::Status Barrier(std::string_view label) {
    return size() == 1 ? absl::OkStatus() : communicator_.Barrier(Options(label));
  }

  // Sends nothing, but has the watchdog see whether the current stream gets this far.
  absl::Status Watch(std::string_view label);

  // Checksums of what all-to-alls and all-gathers have moved, by peer. Both are empty while none are kept.
  struct Transit {
    std::vector<uint32_t> sent, received;
  };
  void KeepChecksums() { transit_ = {std::vector<uint32_t>(size()), std::vector<uint32_t>(size())}; }
  Transit TakeChecksums() { return std::exchange(transit_, {}); }

  // Blocks until the GPU has finished all collectives, or the job fails.
  absl::Status Drain() { return communicator_.Drain(); }
  // As Communicator::Guarantee.
  absl::Status Guarantee() { return communicator_.Guarantee(); }
  void Abort(const absl::Status& why) { communicator_.Abort(why); }

 private:
  // The memory that the plugin sees in place of `tensor`.
  at::Tensor Mirror(const at::Tensor& tensor, int which);
  // These do nothing without staging, and else block until the copy is done.
  void Copy(const at::Tensor& from, const at::Tensor& to) const;
  void Copy(const at::Tensor& from, const at::Tensor& to, std::span<const comm::Slice> slices) const;
  void Note(const at::Tensor& values, std::span<const comm::Slice> by_peer, std::vector<uint32_t>& checksums) const;
  comm::CallOptions Options(std::string_view label) const;

  comm::Communicator& communicator_;
  at::Device device_;
  bool staged_;
  std::vector<int> nodes_ = std::vector<int>(size());
  std::array<Scratch, 2> pinned_;
  Transit transit_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_COLLECTIVES_H_
