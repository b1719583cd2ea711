#include "tools/cli/bench/measurement.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstring>
#include <functional>
#include <vector>

#include "base/status.h"

namespace lockstep::tools {
namespace {

using comm::DataType;
using comm::ReduceOp;

// Short batches are noisy, so there are more of them.
constexpr int kFewestBatches = 5, kMostBatches = 200;
constexpr std::chrono::milliseconds kTimeForBatches(500);

// The low bytes are `value` as a `dtype`.
uint64_t Bits(int value, DataType dtype) {
  switch (dtype) {
    case DataType::kFloat16:
      return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
    case DataType::kBFloat16:
      return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
    case DataType::kFloat32:
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    case DataType::kFloat64:
      return std::bit_cast<uint64_t>(static_cast<double>(value));
    default:
      return value;
  }
}

// A GPU's collectives are only enqueued.
absl::Status AwaitGpu(comm::Communicator& communicator) {
  return communicator.cuda_device() < 0 ? absl::OkStatus() : communicator.Drain();
}

// One trial's buffers, and the values that belong in them. All are whole numbers below 256, exact in every type.
class Workload {
 public:
  Workload(const Trial& trial, comm::Communicator& communicator, Memory& memory)
      : trial_(trial),
        communicator_(communicator),
        memory_(memory),
        ranks_(communicator.size()),
        width_(comm::SizeOf(trial.dtype)) {
    const bool shared_out = Is(Collective::kAllGather) || Is(Collective::kAllToAll);
    const size_t shares = shared_out ? ranks_ : 1;
    count_ = Is(Collective::kBarrier) ? 0 : trial.bytes / width_ / shares;
    receive_.resize(count_ * shares * width_);
    send_.resize(Is(Collective::kAllToAll) ? receive_.size() : shared_out ? count_ * width_ : 0);
    for (int rank = 0; rank < ranks_; ++rank) slices_.push_back({rank * count_, count_});
    Upload();
  }

  size_t count() const { return count_; }
  DirectCall direct_call() { return {trial_.collective, send_.data(), receive_.data(), receive_.size(), trial_.root}; }

  absl::Status Run(int times) {
    for (int i = 0; i < times; ++i) RETURN_IF_ERROR(RunOnce());
    return AwaitGpu(communicator_);
  }

  absl::StatusOr<int64_t> CountWrong() {
    std::ranges::fill(receive_, 0);
    std::vector<char>& input = send_.empty() ? receive_ : send_;
    for (size_t i = 0; i < input.size() / width_; ++i) {
      const uint64_t bits = Bits(Input(communicator_.rank(), i), trial_.dtype);
      memcpy(&input[i * width_], &bits, width_);
    }
    Upload();
    RETURN_IF_ERROR(Run(1));
    memory_.Download(receive_);
    int64_t wrong = 0;
    for (size_t i = 0; i < receive_.size() / width_; ++i) {
      const uint64_t bits = Bits(Output(i), trial_.dtype);
      wrong += memcmp(&receive_[i * width_], &bits, width_) != 0 ? 1 : 0;
    }
    return wrong;
  }

 private:
  void Upload() {
    send_buffer_ = {memory_.Upload(send_), send_.size() / width_, trial_.dtype};
    receive_buffer_ = {memory_.Upload(receive_), receive_.size() / width_, trial_.dtype};
  }

  absl::Status RunOnce() {
    const comm::CallOptions options{.stream = memory_.stream()};
    if (Is(Collective::kAllReduce)) return communicator_.AllReduce(receive_buffer_, trial_.op, options);
    if (Is(Collective::kBroadcast)) return communicator_.Broadcast(receive_buffer_, trial_.root, options);
    if (Is(Collective::kAllGather)) return communicator_.AllGather(send_buffer_, receive_buffer_, options);
    if (Is(Collective::kAllToAll))
      return communicator_.AllToAll(send_buffer_, slices_, receive_buffer_, slices_, options);
    return communicator_.Barrier(options);
  }

  bool Is(Collective collective) const { return trial_.collective == collective; }

  // In a reduction, one rank has a peak at each element and the others have 1. Only 200 of them do in a sum.
  static int Peak(size_t i) { return 2 + static_cast<int>(i % 53); }
  int PeakRank(size_t i) const { return static_cast<int>(i % std::min(ranks_, 200)); }

  int Input(int rank, size_t i) const {
    if (!Is(Collective::kAllReduce)) return 1 + static_cast<int>((rank * 37 + i) % 251);
    if (rank == PeakRank(i)) return Peak(i);
    return trial_.op == ReduceOp::kSum && rank >= 200 ? 0 : 1;
  }

  int Output(size_t i) const {
    if (Is(Collective::kBroadcast)) return Input(trial_.root, i);
    if (Is(Collective::kAllGather)) return Input(i / count_, i % count_);
    if (Is(Collective::kAllToAll)) return Input(i / count_, communicator_.rank() * count_ + i % count_);
    if (trial_.op == ReduceOp::kSum) return Peak(i) + std::min(ranks_, 200) - 1;
    return trial_.op == ReduceOp::kMin && ranks_ > 1 ? 1 : Peak(i);
  }

  const Trial trial_;
  comm::Communicator& communicator_;
  Memory& memory_;
  const int ranks_;
  const size_t width_;
  size_t count_;
  std::vector<char> send_;
  std::vector<char> receive_;
  comm::Buffer send_buffer_, receive_buffer_;
  std::vector<comm::Slice> slices_;
};

// One way of making the call, and how long its batches took for each call.
struct Contender {
  std::function<absl::Status(int times)> run;
  std::vector<double> seconds;

  double Median() {
    std::ranges::sort(seconds);
    return seconds[seconds.size() / 2];
  }
};

absl::Status Race(const Trial& trial, comm::Communicator& communicator, Memory& memory,
                  std::vector<Contender>& contenders) {
  for (Contender& contender : contenders) RETURN_IF_ERROR(contender.run(trial.warmup_iterations));
  const auto deadline = std::chrono::steady_clock::now() + kTimeForBatches;
  for (int batch = 0; batch < kMostBatches; ++batch) {
    if (batch >= kFewestBatches) {
      ASSIGN_OR_RETURN(
          const std::vector<std::string> late,
          communicator.AllGatherOnHost(std::chrono::steady_clock::now() > deadline ? "late" : "", "bench's vote"));
      if (!late[0].empty()) break;
    }
    for (Contender& contender : contenders) {
      RETURN_IF_ERROR(communicator.Barrier({.stream = memory.stream()}));
      RETURN_IF_ERROR(AwaitGpu(communicator));
      const auto start = std::chrono::steady_clock::now();
      RETURN_IF_ERROR(contender.run(trial.iterations));
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      contender.seconds.push_back(elapsed.count() / trial.iterations);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Measurement> Measure(const Trial& trial, comm::Communicator& communicator, const DirectLibrary* direct,
                                    Memory* gpu_memory) {
  Memory host_memory;
  Memory& memory = gpu_memory != nullptr ? *gpu_memory : host_memory;
  Workload workload(trial, communicator, memory);
  const DirectCall call = workload.direct_call();
  std::vector<Contender> contenders = {{[&](int times) { return workload.Run(times); }}};
  LockstepError error{};
  const bool like_direct =
      trial.collective != Collective::kAllReduce || (trial.dtype == DataType::kFloat32 && trial.op == ReduceOp::kSum);
  const bool moves_nothing = call.size == 0 && trial.collective != Collective::kBarrier;
  if (direct != nullptr && like_direct && !moves_nothing && direct->run(call, 0, &error) == LOCKSTEP_OK) {
    contenders.push_back({[&](int times) {
      if (direct->run(call, times, &error) == LOCKSTEP_OK) return absl::OkStatus();
      return absl::UnavailableError(absl::StrCat("the direct call failed: ", error.message));
    }});
  }
  // The buffers still hold zeros, which no number of reductions overflows.
  RETURN_IF_ERROR(Race(trial, communicator, memory, contenders));
  ASSIGN_OR_RETURN(const int64_t wrong, trial.check ? workload.CountWrong() : 0);

  // Not through the plugin, which is the one in doubt.
  const std::array<double, 3> own = {contenders.front().Median(), contenders.back().Median(),
                                     static_cast<double>(wrong)};
  ASSIGN_OR_RETURN(
      const std::vector<std::string> by_rank,
      communicator.AllGatherOnHost({reinterpret_cast<const char*>(own.data()), sizeof own}, "bench's results"));
  std::array<double, 3> totals = {}, theirs = {};
  for (const std::string& bytes : by_rank) {
    bytes.copy(reinterpret_cast<char*>(theirs.data()), sizeof theirs);
    std::ranges::transform(totals, theirs, totals.begin(), std::plus());
  }
  Measurement result{.bytes = call.size, .count = workload.count(), .seconds = totals[0] / communicator.size()};
  if (contenders.size() > 1) result.direct_seconds = totals[1] / communicator.size();
  if (trial.check) result.wrong = totals[2];
  return result;
}

double BusFactor(Collective collective, int ranks) {
  const double others = (ranks - 1.0) / ranks;
  return collective == Collective::kAllReduce ? 2 * others : collective == Collective::kBroadcast ? 1 : others;
}

}  // namespace lockstep::tools
