// The MPI plugin. It uses only non-blocking calls, since a blocking one spins while it waits and can't be interrupted.
#include <mpi.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/host_comm.h"
#include "comm_plugins/kit/plugin.h"
#include "comm_plugins/kit/reduce.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/waiting.h"
#include "comm_plugins/mpi/library.h"

namespace lockstep::plugin {
namespace {

// MPI's counts are ints. Far below that limit, a reduction's scratch memory stays in the cache.
constexpr size_t kChunkBytes = size_t{2} << 20;

// MPI has no 16-bit floats. They travel as integers and are reduced by these.
template <LockstepDataType kType, LockstepReduceOp kOp>
void ReduceHalves(void* in, void* in_out, int* count, MPI_Datatype*) {
  Reduce(kType, kOp, in_out, in, in_out, *count);
}

template <LockstepDataType kType>
constexpr MPI_User_function* kHalfFunctions[] = {ReduceHalves<kType, LOCKSTEP_SUM>, ReduceHalves<kType, LOCKSTEP_PROD>,
                                                 ReduceHalves<kType, LOCKSTEP_MIN>, ReduceHalves<kType, LOCKSTEP_MAX>};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(int size) : size_(size) {}

  ~MpiTransport() override {
    const std::lock_guard lock(mpi::CallMutex());
    int finalized = 0;
    if (!mpi::CheckUsable().ok() || MPI_Finalized(&finalized) != MPI_SUCCESS || finalized) return;
    for (MPI_Op& op : half_ops_) MPI_Op_free(&op);
    if (comm_ != MPI_COMM_NULL && !interrupted_) MPI_Comm_free(&comm_);
  }

  Status Connect(Clock::time_point deadline) {
    RETURN_IF_MPI_ERROR(MPI_Comm_idup, MPI_COMM_WORLD, &comm_, NewRequest());
    PLUGIN_RETURN_IF_ERROR(Complete(deadline));
    RETURN_IF_MPI_ERROR(MPI_Comm_set_errhandler, comm_, MPI_ERRORS_RETURN);
    for (const auto& functions : {std::span(kHalfFunctions<LOCKSTEP_F16>), std::span(kHalfFunctions<LOCKSTEP_BF16>)}) {
      for (MPI_User_function* function : functions) {
        RETURN_IF_MPI_ERROR(MPI_Op_create, function, /*commute=*/1, &half_ops_.emplace_back());
      }
    }
    return {};
  }

  Status AllReduce(const Collective& collective) override {
    const size_t element = ElementSize(collective.type);
    const size_t total = collective.count * element;
    for (size_t offset = 0; offset < total; offset += kChunkBytes) {
      const size_t bytes = std::min(kChunkBytes, total - offset);
      const std::byte* const send = collective.send + offset;
      std::byte* const receive = collective.receive + offset;
      if (bytes >= size_ * element) {
        PLUGIN_RETURN_IF_ERROR(ReduceChunk(collective, send, receive, bytes / element));
        continue;
      }
      // With fewer elements than ranks Open MPI falls back to its ring, which older versions get wrong in place.
      padded_.assign(size_ * element, std::byte{0});
      std::memcpy(padded_.data(), send, bytes);
      PLUGIN_RETURN_IF_ERROR(ReduceChunk(collective, padded_.data(), padded_.data(), size_));
      std::memcpy(receive, padded_.data(), bytes);
    }
    return {};
  }

  Status Broadcast(const Collective& collective) override {
    for (size_t offset = 0; offset < collective.count; offset += kChunkBytes) {
      RETURN_IF_MPI_ERROR(MPI_Ibcast, collective.receive + offset, ChunkAt(offset, collective.count), MPI_BYTE,
                          collective.root, comm_, NewRequest());
    }
    return Complete();
  }

  Status Exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    // Sends go first: a receive whose data is ready copies it at once, and the peer could be copying ours meanwhile.
    for (const auto& [peer, data, size] : sends) {
      for (size_t offset = 0; offset < size; offset += kChunkBytes) {
        RETURN_IF_MPI_ERROR(MPI_Isend, data + offset, ChunkAt(offset, size), MPI_BYTE, peer, 0, comm_, NewRequest());
      }
    }
    for (const auto& [peer, data, size] : receives) {
      for (size_t offset = 0; offset < size; offset += kChunkBytes) {
        RETURN_IF_MPI_ERROR(MPI_Irecv, data + offset, ChunkAt(offset, size), MPI_BYTE, peer, 0, comm_, NewRequest());
      }
    }
    return Complete();
  }

  Status Barrier() override {
    RETURN_IF_MPI_ERROR(MPI_Ibarrier, comm_, NewRequest());
    return Complete();
  }

  void Interrupt() override { interrupted_ = true; }

 private:
  static int ChunkAt(size_t offset, size_t total) { return std::min(kChunkBytes, total - offset); }

  Status ReduceChunk(const Collective& collective, const std::byte* send, std::byte* receive, int count) {
    const MPI_Datatype types[] = {MPI_UINT8_T,  MPI_INT32_T, MPI_INT64_T, MPI_UINT16_T,
                                  MPI_UINT16_T, MPI_FLOAT,   MPI_DOUBLE};
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
    const bool half = collective.type == LOCKSTEP_F16 || collective.type == LOCKSTEP_BF16;
    const MPI_Op op =
        half ? half_ops_[(collective.type - LOCKSTEP_F16) * std::size(ops) + collective.op] : ops[collective.op];
    RETURN_IF_MPI_ERROR(MPI_Iallreduce, send == receive ? MPI_IN_PLACE : send, receive, count, types[collective.type],
                        op, comm_, NewRequest());
    return Complete();
  }

  MPI_Request* NewRequest() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  Status Complete(Clock::time_point deadline = Clock::time_point::max()) {
    Status status = mpi::Complete(requests_, interrupted_, deadline);
    requests_.clear();
    return status;
  }

  const int size_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  std::vector<MPI_Op> half_ops_;  // f16's, then bf16's.
  std::vector<MPI_Request> requests_;
  std::vector<std::byte> padded_;
  std::atomic<bool> interrupted_ = false;
};

}  // namespace

const LockstepInfo& Describe() {
  static const std::string version = mpi::LibraryVersion();
  static const std::string launcher = mpi::FindLauncher();
  static const LockstepInfo info = {sizeof info, LOCKSTEP_HOST_MEMORY, "mpi", version.c_str(), launcher.c_str()};
  return info;
}

Status Create(const LockstepConfig& config, std::unique_ptr<LockstepComm>& comm) {
  const Clock::time_point deadline = DeadlineIn(config.timeout_ms);
  PLUGIN_RETURN_IF_ERROR(mpi::Start(config, deadline));
  auto transport = std::make_unique<MpiTransport>(config.size);
  PLUGIN_RETURN_IF_ERROR(transport->Connect(deadline));
  comm = MakeHostComm(config, std::move(transport));
  return {};
}

Status Shutdown() { return mpi::Stop(); }

}  // namespace lockstep::plugin
