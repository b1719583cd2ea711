#include <algorithm>
#include <map>

#include "base/status.h"
#include "trainers/sync/courier.h"
#include "trainers/sync/strategy.h"

namespace lockstep::trainers {
namespace {

// As in PyTorch, the first bucket is small so that sending starts early.
constexpr int64_t kFirstBucketBytes = 1 << 20;

class Ddp final : public Strategy {
 public:
  Ddp(const SyncContext& context, int64_t bucket_bytes)
      : context_(context), bucket_of_(context.layout.size()), courier_(context.collectives) {
    const FlatLayout& layout = context.layout;
    std::map<int, std::vector<int>> open;  // By segment.
    for (int i = layout.size() - 1; i >= 0; --i) {
      const Extent& extent = layout.extent(i);
      std::vector<int>& members = open[extent.segment];
      members.push_back(i);
      const int64_t bytes = (extent.end() - layout.extent(members[0]).offset) * layout.parameter(i).element_size();
      if (bytes >= (buckets_.empty() ? std::min(bucket_bytes, kFirstBucketBytes) : bucket_bytes)) {
        AddBucket(std::exchange(members, {}));
      }
    }
    for (const auto& [segment, members] : open) {
      if (!members.empty()) AddBucket(members);
    }
  }

  void Ready(int parameter) override {
    ++buckets_[bucket_of_[parameter]].ready;
    // The last bucket is left to Finish: there is nothing left to overlap it with, so it is not worth a hand-off.
    for (; next_ + 1 < buckets_.size() && buckets_[next_].ready == buckets_[next_].members; ++next_) {
      const Bucket& bucket = buckets_[next_];
      if (context_.collectives.blocking()) {
        courier_.Post([this, &bucket, full = Timeline::Now()] {
          Timeline::Record(context_.timeline, bucket.label, " waits", Timeline::Track::kQueue, full);
          return Send(bucket);
        });
      } else if (status_.ok()) {
        status_ = Send(bucket);
      }
    }
  }

  absl::Status Finish() override {
    next_ = 0;
    for (Bucket& bucket : buckets_) bucket.ready = 0;
    RETURN_IF_ERROR(status_);
    RETURN_IF_ERROR(courier_.Drain());
    return Send(buckets_.back());
  }

 private:
  struct Bucket {
    std::vector<at::Tensor> partials;
    at::Tensor mean;
    std::string label;
    size_t members = 0;
    size_t ready = 0;
  };

  void AddBucket(const std::vector<int>& members) {
    Extent extent = context_.layout.extent(members.front());
    extent.count = context_.layout.extent(members.back()).end() - extent.offset;
    for (const int member : members) bucket_of_[member] = buckets_.size();
    buckets_.push_back({context_.PartialsAt(extent), extent.Of(context_.mean),
                        absl::StrCat("gradient bucket ", buckets_.size()), members.size()});
  }

  absl::Status Send(const Bucket& bucket) {
    const Timeline::Span span(context_.timeline, bucket.label, Timeline::Track::kCommunication);
    return context_.stream.Run([&] { return context_.reduction.Average(bucket.partials, bucket.mean, bucket.label); });
  }

  SyncContext context_;
  std::vector<Bucket> buckets_;
  std::vector<size_t> bucket_of_;
  size_t next_ = 0;
  absl::Status status_;
  Courier courier_;  // Last, so that it stops first.
};

}  // namespace

std::unique_ptr<Strategy> NewDdp(const SyncContext& context, int64_t bucket_bytes) {
  return std::make_unique<Ddp>(context, bucket_bytes);
}

}  // namespace lockstep::trainers
