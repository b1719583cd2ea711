// From a step's first gradient to its last, a background thread repeats one cycle:
//
//  1. A vote of one byte for each tensor finds those that every rank has ready. It stays in host memory: on a GPU,
//     ready means enqueued.
//  2. The first time a tensor is agreed on, ranks also compare its name, shape and type.
//  3. The agreed tensors are fused into as few reductions as the threshold allows.
//
// Ranks need not finish their gradients in the same order, as what is sent follows only from what all have agreed.

#include <algorithm>
#include <chrono>
#include <map>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "trainers/sync/progress_thread.h"
#include "trainers/sync/scratch.h"
#include "trainers/sync/strategy.h"

namespace lockstep::trainers {
namespace {

using Clock = std::chrono::steady_clock;

class Horovod final : public Strategy {
 public:
  Horovod(const SyncContext& context, int64_t fusion_bytes, std::chrono::duration<double> cycle)
      : context_(context),
        layout_(context.layout),
        fusion_bytes_(fusion_bytes),
        cycle_(std::chrono::duration_cast<Clock::duration>(cycle)),
        written_(layout_.size()),
        cached_(layout_.size()),
        ready_(layout_.size()),
        progress_thread_(context.collectives) {}

  ~Horovod() override { Hurry(/*abandon=*/true); }

  void Ready(int parameter) override {
    written_[parameter] = {++arrivals_, context_.stream.MarkCompute()};
    {
      const std::lock_guard lock(mutex_);
      ready_[parameter] = 1;
    }
    if (!std::exchange(cycling_, true)) progress_thread_.Post([this] { return RunCycles(); });
  }

  absl::Status Finish() override {
    Hurry(/*abandon=*/false);
    absl::Status status = progress_thread_.Drain();
    const std::lock_guard lock(mutex_);
    std::ranges::fill(ready_, 0);
    cycling_ = hurried_ = false;
    return status;
  }

 private:
  // No more gradients will come, so there is nothing to wait a cycle for.
  void Hurry(bool abandon) {
    {
      const std::lock_guard lock(mutex_);
      hurried_ = true;
      abandoned_ = abandon;
    }
    wake_.notify_one();
  }

  absl::Status RunCycles() {
    std::vector<uint8_t> sent(layout_.size()), votes;
    for (Clock::time_point start = Clock::now(); std::ranges::count(sent, 0) > 0;) {
      {
        std::unique_lock lock(mutex_);
        wake_.wait_until(lock, start + cycle_, [this] { return hurried_; });
        if (abandoned_) return absl::AbortedError("the step was abandoned.");
        votes = ready_;
      }
      start = Clock::now();
      RETURN_IF_ERROR(Cycle(votes, sent));
    }
    return absl::OkStatus();
  }

  absl::Status Cycle(std::vector<uint8_t>& votes, std::vector<uint8_t>& sent) {
    RETURN_IF_ERROR(Negotiate(votes));
    std::map<int, std::vector<int>> agreed;  // By segment, in the layout's order.
    for (int i = layout_.size() - 1; i >= 0; --i) {
      if (votes[i] && !std::exchange(sent[i], 1)) agreed[layout_.extent(i).segment].push_back(i);
    }
    for (const auto& [segment, tensors] : agreed) {
      RETURN_IF_ERROR(AdmitToCache(tensors));
      for (auto first = tensors.begin(), last = first; first != tensors.end(); first = last) {
        int64_t bytes = layout_.bytes(*last++);
        while (last != tensors.end() && (bytes += layout_.bytes(*last)) <= fusion_bytes_) ++last;
        const int latest = *std::ranges::max_element(first, last, {}, [this](int i) { return written_[i].arrival; });
        RETURN_IF_ERROR(context_.stream.Run(written_[latest].mark, [&] { return SendFused({first, last}); }));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Negotiate(std::vector<uint8_t>& votes) {
    if (context_.collectives.size() == 1) return absl::OkStatus();
    const Timeline::Span span(context_.timeline, "negotiation", Timeline::Track::kCommunication);
    return context_.collectives.IntersectOnHost(votes, "the negotiation of ready gradients");
  }

  std::string Signature(int i) const {
    const at::Tensor& parameter = layout_.parameter(i);
    return absl::StrCat(layout_.name(i), " [", absl::StrJoin(parameter.sizes(), ", "), "] ",
                        c10::toString(parameter.scalar_type()));
  }

  absl::Status AdmitToCache(std::span<const int> tensors) {
    std::vector<int> fresh;
    std::string checksums;
    for (const int i : tensors) {
      if (std::exchange(cached_[i], 1)) continue;
      fresh.push_back(i);
      absl::StrAppendFormat(&checksums, "%08x", static_cast<uint32_t>(absl::ComputeCrc32c(Signature(i))));
    }
    if (fresh.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<std::string> by_rank,
                     context_.collectives.AllGatherOnHost(checksums, "the comparison of new gradients"));
    for (size_t rank = 0; rank < by_rank.size(); ++rank) {
      const size_t alike = std::ranges::mismatch(checksums, by_rank[rank]).in1 - checksums.begin();
      if (alike == checksums.size()) continue;
      return absl::FailedPreconditionError(absl::StrCat("rank ", context_.collectives.rank(), " sends the gradient ",
                                                        Signature(fresh[alike * fresh.size() / checksums.size()]),
                                                        " where rank ", rank, " sends another."));
    }
    return absl::OkStatus();
  }

  absl::Status SendFused(std::span<const int> tensors) {
    const Timeline::Span span(context_.timeline, "fused gradients", Timeline::Track::kCommunication);
    const std::string label = absl::StrCat("the gradients from ", layout_.name(tensors[0]), " on");
    std::vector<Extent> runs;
    int64_t count = 0;
    for (const int i : tensors) {
      const Extent& extent = layout_.extent(i);
      if (runs.empty() || runs.back().end() != extent.offset) runs.push_back({extent.segment, extent.offset, 0});
      runs.back().count += extent.count;
      count += extent.count;
    }
    // Neighbours in the layout are fused already.
    if (runs.size() == 1)
      return context_.reduction.Average(context_.PartialsAt(runs[0]), runs[0].Of(context_.mean), label);

    std::vector<at::Tensor> partials;
    for (const Flat& partial : context_.partials) {
      const at::Tensor& fused = partials.emplace_back(FusionBuffer(partials.size(), count, partial[runs[0].segment]));
      ForEachRun(runs, fused, [&](const Extent& run, const at::Tensor& place) { place.copy_(run.Of(partial)); });
    }
    const at::Tensor& like = context_.mean[runs[0].segment];
    const bool compressed = !like.is_same(context_.partials[0][runs[0].segment]);
    const at::Tensor mean = compressed ? FusionBuffer(partials.size(), count, like) : partials[0];
    RETURN_IF_ERROR(context_.reduction.Average(partials, mean, label));
    ForEachRun(runs, mean, [&](const Extent& run, const at::Tensor& place) { run.Of(context_.mean).copy_(place); });
    return absl::OkStatus();
  }

  static void ForEachRun(std::span<const Extent> runs, const at::Tensor& fused, const auto& visit) {
    int64_t offset = 0;
    for (const Extent& run : runs) visit(run, fused.narrow(0, std::exchange(offset, offset + run.count), run.count));
  }

  at::Tensor FusionBuffer(size_t which, int64_t count, const at::Tensor& like) {
    return fusion_buffers_[which].Get(count, like.options());
  }

  SyncContext context_;
  const FlatLayout& layout_;
  int64_t fusion_bytes_;
  Clock::duration cycle_;

  // The trainer's. The background thread may read a tensor's entry once that is ready.
  bool cycling_ = false;
  uint64_t arrivals_ = 0;
  struct Written {
    uint64_t arrival = 0;
    SideStream::Mark mark;
  };
  std::vector<Written> written_;

  // The background thread's.
  std::vector<uint8_t> cached_;
  std::map<size_t, Scratch> fusion_buffers_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<uint8_t> ready_;
  bool hurried_ = false;
  bool abandoned_ = false;

  ProgressThread progress_thread_;  // Last, so that it stops first.
};

// About what backward makes between two cycles.
int64_t IntakeBytes(const Config& /*config*/) { return 4 << 20; }

std::unique_ptr<Strategy> Make(const SyncContext& context, const Config& config) {
  return std::make_unique<Horovod>(context, BytesOfMib(config.fusion_threshold_mb),
                                   std::chrono::duration<double, std::milli>(config.cycle_time_ms));
}

const Choices<StrategyKind> kHorovod("horovod",
                                     {.make = Make, .intake_bytes = IntakeBytes, .broadcasts_optimizer = true});

}  // namespace
}  // namespace lockstep::trainers
