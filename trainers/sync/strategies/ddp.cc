// Fixed buckets, each sent in its turn once it is full.

#include "base/status.h"
#include "trainers/sync/progress_thread.h"
#include "trainers/sync/strategy.h"

namespace lockstep::trainers {
namespace {

class Ddp final : public Strategy {
 public:
  Ddp(const SyncContext& context, int64_t bucket_bytes)
      : context_(context), message_of_(context.layout.size()), progress_thread_(context.collectives) {
    for (const auto& [members, extent] : context.layout.Buckets(bucket_bytes)) {
      for (const int member : members) message_of_[member] = messages_.size();
      messages_.push_back({context.PartialsAt(extent), extent.Of(context.mean),
                           absl::StrCat("gradient bucket ", messages_.size()), members.size()});
    }
  }

  void Ready(int parameter) override {
    if (Message& message = messages_[message_of_[parameter]]; ++message.ready == message.members)
      message.written = context_.stream.MarkCompute();
    // The last bucket is left to Finish: there is nothing left to overlap it with, so it is not worth a hand-off.
    for (; next_ + 1 < messages_.size() && messages_[next_].ready == messages_[next_].members; ++next_) {
      const Message& message = messages_[next_];
      if (context_.collectives.blocking() && context_.collectives.size() > 1) {
        progress_thread_.Post([this, &message, full = Timeline::Now()] {
          Timeline::Record(context_.timeline, message.label, " waits", Timeline::Track::kQueue, full);
          return Send(message);
        });
      } else if (status_.ok()) {
        status_ = Send(message);
      }
    }
  }

  absl::Status Finish() override {
    next_ = 0;
    for (Message& message : messages_) message.ready = 0;
    RETURN_IF_ERROR(status_);
    RETURN_IF_ERROR(progress_thread_.Drain());
    return Send(messages_.back());
  }

 private:
  // One bucket's gradients.
  struct Message {
    std::vector<at::Tensor> partials;
    at::Tensor mean;
    std::string label;
    size_t members = 0;
    size_t ready = 0;
    SideStream::Mark written;
  };

  absl::Status Send(const Message& message) {
    const Timeline::Span span(context_.timeline, message.label, Timeline::Track::kCommunication);
    return context_.stream.Run(
        message.written, [&] { return context_.reduction.Average(message.partials, message.mean, message.label); });
  }

  SyncContext context_;
  std::vector<Message> messages_;
  std::vector<size_t> message_of_;
  size_t next_ = 0;
  absl::Status status_;
  ProgressThread progress_thread_;  // Last, so that it stops first.
};

int64_t BucketBytes(const Config& config) { return BytesOfMib(config.bucket_mb); }

std::unique_ptr<Strategy> Make(const SyncContext& context, const Config& config) {
  return std::make_unique<Ddp>(context, BucketBytes(config));
}

const Choices<StrategyKind> kDdp(
    "ddp", {.make = Make, .intake_bytes = BucketBytes, .shares_buffers = true, .divides_first = true});

}  // namespace
}  // namespace lockstep::trainers
