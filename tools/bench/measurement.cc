#include "tools/bench/measurement.h"

#include <algorithm>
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

// One trial's buffers, and the values that belong in them. All are whole numbers below 256, exact in every type.
class Workload {
 public:
  Workload(const Trial& trial, comm::Communicator& communicator)
      : trial_(trial), communicator_(communicator), ranks_(communicator.size()), width_(comm::SizeOf(trial.dtype)) {
    const bool shared_out = Is(Collective::kAllGather) || Is(Collective::kAllToAll);
    const size_t shares = shared_out ? ranks_ : 1;
    count_ = Is(Collective::kBarrier) ? 0 : trial.bytes / width_ / shares;
    receive_.resize(count_ * shares * width_);
    send_.resize(Is(Collective::kAllToAll) ? receive_.size() : shared_out ? count_ * width_ : 0);
    for (int rank = 0; rank < ranks_; ++rank) slices_.push_back({rank * count_, count_});
  }

  size_t count() const { return count_; }
  DirectCall direct_call() { return {trial_.collective, send_.data(), receive_.data(), receive_.size(), trial_.root}; }

  absl::Status Run() {
    const comm::Buffer send{send_.data(), send_.size() / width_, trial_.dtype};
    const comm::Buffer receive{receive_.data(), receive_.size() / width_, trial_.dtype};
    if (Is(Collective::kAllReduce)) return communicator_.AllReduce(receive, trial_.op);
    if (Is(Collective::kBroadcast)) return communicator_.Broadcast(receive, trial_.root);
    if (Is(Collective::kAllGather)) return communicator_.AllGather(send, receive);
    if (Is(Collective::kAllToAll)) return communicator_.AllToAll(send, slices_, receive, slices_);
    return communicator_.Barrier();
  }

  absl::StatusOr<int64_t> CountWrong() {
    std::ranges::fill(receive_, 0);
    std::vector<char>& input = send_.empty() ? receive_ : send_;
    for (size_t i = 0; i < input.size() / width_; ++i) {
      const uint64_t bits = Bits(Input(communicator_.rank(), i), trial_.dtype);
      memcpy(&input[i * width_], &bits, width_);
    }
    RETURN_IF_ERROR(Run());
    int64_t wrong = 0;
    for (size_t i = 0; i < receive_.size() / width_; ++i) {
      const uint64_t bits = Bits(Output(i), trial_.dtype);
      wrong += memcmp(&receive_[i * width_], &bits, width_) != 0 ? 1 : 0;
    }
    return wrong;
  }

 private:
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
  const int ranks_;
  const size_t width_;
  size_t count_;
  std::vector<char> send_;
  std::vector<char> receive_;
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

absl::Status Race(const Trial& trial, comm::Communicator& communicator, std::vector<Contender>& contenders) {
  for (Contender& contender : contenders) RETURN_IF_ERROR(contender.run(trial.warmup_iterations));
  const auto deadline = std::chrono::steady_clock::now() + kTimeForBatches;
  for (int batch = 0; batch < kMostBatches; ++batch) {
    if (batch >= kFewestBatches) {
      uint8_t late = std::chrono::steady_clock::now() > deadline;
      RETURN_IF_ERROR(communicator.Broadcast({&late, 1, DataType::kUint8}, 0));
      if (late) break;
    }
    for (Contender& contender : contenders) {
      RETURN_IF_ERROR(communicator.Barrier());
      const auto start = std::chrono::steady_clock::now();
      RETURN_IF_ERROR(contender.run(trial.iterations));
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      contender.seconds.push_back(elapsed.count() / trial.iterations);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Measurement> Measure(const Trial& trial, comm::Communicator& communicator, const DirectLibrary* direct) {
  Workload workload(trial, communicator);
  const DirectCall call = workload.direct_call();
  std::vector<Contender> contenders = {{[&](int times) {
    for (int i = 0; i < times; ++i) RETURN_IF_ERROR(workload.Run());
    return absl::OkStatus();
  }}};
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
  RETURN_IF_ERROR(Race(trial, communicator, contenders));
  ASSIGN_OR_RETURN(const int64_t wrong, trial.check ? workload.CountWrong() : 0);

  double totals[] = {contenders.front().Median(), contenders.back().Median(), static_cast<double>(wrong)};
  RETURN_IF_ERROR(communicator.AllReduce({totals, std::size(totals), DataType::kFloat64}));
  Measurement result{.bytes = call.size, .count = workload.count(), .seconds = totals[0] / communicator.size()};
  if (contenders.size() > 1) result.direct_seconds = totals[1] / communicator.size();
  // The total crosses the very plugin in doubt, so it mustn't hide this rank's own count.
  if (trial.check) result.wrong = std::max(wrong, static_cast<int64_t>(totals[2]));
  return result;
}

double BusFactor(Collective collective, int ranks) {
  const double others = (ranks - 1.0) / ranks;
  return collective == Collective::kAllReduce ? 2 * others : collective == Collective::kBroadcast ? 1 : others;
}

}  // namespace lockstep::tools
