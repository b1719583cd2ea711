#include "comm/plugin_communicator.h"

#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace lockstep::comm {
namespace {

static_assert(static_cast<int>(DataType::kInt32) == LOCKSTEP_I32 &&
              static_cast<int>(DataType::kInt64) == LOCKSTEP_I64 &&
              static_cast<int>(DataType::kFloat16) == LOCKSTEP_F16 &&
              static_cast<int>(DataType::kBFloat16) == LOCKSTEP_BF16 &&
              static_cast<int>(DataType::kFloat32) == LOCKSTEP_F32 &&
              static_cast<int>(DataType::kFloat64) == LOCKSTEP_F64);
static_assert(static_cast<int>(ReduceOp::kProduct) == LOCKSTEP_PROD &&
              static_cast<int>(ReduceOp::kMin) == LOCKSTEP_MIN && static_cast<int>(ReduceOp::kMax) == LOCKSTEP_MAX);

// Fills `regions` with the slices in bytes. False if one lies outside `buffer`.
bool ToRegions(Buffer buffer, std::span<const Slice> slices, LockstepRegion* regions) {
  for (const Slice& slice : slices) {
    if (slice.count > 0 && (slice.offset > buffer.count || slice.count > buffer.count - slice.offset)) return false;
    *regions++ = {slice.offset * SizeOf(buffer.dtype), slice.count * SizeOf(buffer.dtype)};
  }
  return true;
}

}  // namespace

std::string PluginCommunicator::Pending::Describe() const {
  if (sequence == 0) return kind;
  std::string details = label.data();
  if (bytes > 0) absl::StrAppend(&details, details.empty() ? "" : ", ", bytes, " bytes");
  return absl::StrCat(kind, " #", sequence, details.empty() ? "" : " (" + details + ")");
}

PluginCommunicator::PluginCommunicator(Plugin plugin, int rank, int size, int cuda_device, FailJob fail_job,
                                       GatherOnHost gather, EndProcess end_process)
    : plugin_(std::move(plugin)),
      table_(plugin_.table()),
      rank_(rank),
      size_(size),
      cuda_device_(cuda_device),
      blocks_(cuda_device < 0),
      fail_job_(std::move(fail_job)),
      gather_on_host_(std::move(gather)),
      end_process_(std::move(end_process)),
      regions_(2 * size) {}

template <typename Body>
absl::Status PluginCommunicator::Enter(Body body) {
  absl::Status failure;
  {
    const std::lock_guard lock(call_mutex_);
    if (broken_.ok() && interrupted_) broken_ = absl::AbortedError("the communicator was aborted.");
    if (broken_.ok()) {
      in_library_.store(true, std::memory_order_relaxed);
      broken_ = body();
      in_library_.store(false, std::memory_order_relaxed);
    }
    if (broken_.ok()) return absl::OkStatus();
    failure = broken_;
  }
  return fail_job_({.error = failure, .from_library = absl::IsUnavailable(failure)});
}

template <typename Call>
absl::Status PluginCommunicator::Issue(const char* kind, size_t bytes, const CallOptions& options, Call call) {
  return Enter([&] {
    // What is captured runs later and out of sight, so it isn't counted.
    Pending collective{.kind = kind, .sequence = options.capturing ? issued_ : ++issued_, .bytes = bytes};
    options.label.copy(collective.label.data(), collective.label.size() - 1);
    if (!options.capturing) {
      const std::lock_guard lock(progress_mutex_);
      started_ = issued_;
      if (!oldest_) oldest_ = collective;
    }
    const LockstepCall how{sizeof(how), options.stream, blocks_ ? nullptr : &collective.handle};
    if (const LockstepCode code = call(&how); code != LOCKSTEP_OK) return Failure(collective.Describe(), code);
    if (options.capturing) {
      if (collective.handle != nullptr) table_.release(comm_, collective.handle);
      return absl::OkStatus();
    }
    if (!blocks_) pending_.push_back(collective);
    Publish();
    return absl::OkStatus();
  });
}

absl::Status PluginCommunicator::Retire(bool wait) {
  while (!pending_.empty()) {
    LockstepWork* handle = pending_.front().handle;
    const LockstepCode code =
        wait ? table_.wait(comm_, handle, LOCKSTEP_FOREVER, &error_) : table_.test(comm_, handle, &error_);
    if (code == LOCKSTEP_PENDING) break;
    if (code != LOCKSTEP_OK) {
      // NCCL's errors are the communicator's, so the oldest may have ended well long ago.
      std::string where = pending_.front().Describe();
      if (pending_.size() > 1) absl::StrAppend(&where, " or later, up to ", pending_.back().Describe());
      return Failure(where, code);
    }
    table_.release(comm_, handle);
    pending_.pop_front();
    Publish();
  }
  return absl::OkStatus();
}

void PluginCommunicator::Publish() {
  const std::lock_guard lock(progress_mutex_);
  oldest_ = pending_.empty() ? std::nullopt : std::optional(pending_.front());
}

absl::Status PluginCommunicator::Failure(std::string_view where, LockstepCode code) {
  const bool refused = code == LOCKSTEP_INVALID_ARGUMENT || code == LOCKSTEP_UNSUPPORTED;
  const std::string_view cause(error_.message, strnlen(error_.message, sizeof(error_.message)));
  return {refused ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kUnavailable,
          absl::StrCat("the ", plugin().name, " plugin failed in ", where, ": ", cause)};
}

absl::Status PluginCommunicator::Open(const LockstepConfig& config) {
  return Enter([&] {
    {
      const std::lock_guard lock(progress_mutex_);
      oldest_ = Pending{.kind = "the plugin's set-up"};
    }
    LockstepComm* comm = nullptr;
    if (const LockstepCode code = table_.create(&config, &comm, &error_); code != LOCKSTEP_OK) {
      return Failure("its set-up", code);
    }
    Publish();
    const std::lock_guard lock(handle_mutex_);
    comm_ = comm;
    if (interrupted_) table_.abort(comm_);
    return absl::OkStatus();
  });
}

void PluginCommunicator::Close() {
  const std::scoped_lock lock(call_mutex_, handle_mutex_);
  if (broken_.ok()) broken_ = absl::FailedPreconditionError("a communicator was used after its job had ended.");
  if (comm_ == nullptr) return;
  in_library_ = true;
  for (const Pending& collective : std::exchange(pending_, {})) table_.release(comm_, collective.handle);
  table_.destroy(std::exchange(comm_, nullptr));
  in_library_ = false;
}

Progress PluginCommunicator::progress() const {
  const std::lock_guard lock(progress_mutex_);
  if (!oldest_) return {started_, started_};
  return {started_, oldest_->sequence - (oldest_->sequence > 0 ? 1 : 0), oldest_->Describe()};
}

absl::Status PluginCommunicator::Poll() {
  const std::unique_lock lock(call_mutex_, std::try_to_lock);
  if (!lock || !broken_.ok() || pending_.empty()) return absl::OkStatus();
  return broken_ = Retire(/*wait=*/false);
}

bool PluginCommunicator::AwaitGuaranteed() {
  // Ranks that are alive wait like this one, so what all of them have enqueued can still finish.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  for (bool failed = false; progress().finished < guaranteed_;
       std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (failed || std::chrono::steady_clock::now() > deadline) return false;
    if (const std::unique_lock lock(call_mutex_, std::try_to_lock); lock) failed = !Retire(/*wait=*/false).ok();
  }
  return true;
}

void PluginCommunicator::Interrupt() {
  interrupted_ = true;
  if (!AwaitGuaranteed()) end_process_();
  const std::lock_guard lock(handle_mutex_);
  if (comm_ != nullptr) table_.abort(comm_);
}

void PluginCommunicator::Abort(const absl::Status& why) {
  fail_job_({.error = why}).IgnoreError();
  Interrupt();
}

absl::Status PluginCommunicator::AllReduce(Buffer buffer, ReduceOp op, const CallOptions& options) {
  return Issue("all-reduce", buffer.bytes(), options, [&](const LockstepCall* how) {
    return table_.all_reduce(comm_, buffer.data, buffer.data, buffer.count, static_cast<LockstepDataType>(buffer.dtype),
                             static_cast<LockstepReduceOp>(op), how, &error_);
  });
}

absl::Status PluginCommunicator::Broadcast(Buffer buffer, int root, const CallOptions& options) {
  if (root < 0 || root >= size_) return fail_job_({Invalid("can't broadcast from rank ", root, " of ", size_, ".")});
  return Issue("broadcast", buffer.bytes(), options, [&](const LockstepCall* how) {
    return table_.broadcast(comm_, buffer.data, buffer.bytes(), root, how, &error_);
  });
}

absl::Status PluginCommunicator::AllGather(Buffer send, Buffer receive, const CallOptions& options) {
  if (receive.bytes() != send.bytes() * size_) {
    return fail_job_(
        {Invalid("can't all-gather ", size_, " times ", send.bytes(), " bytes into ", receive.bytes(), " bytes.")});
  }
  return Issue("all-gather", receive.bytes(), options, [&](const LockstepCall* how) {
    return table_.all_gather(comm_, send.data, receive.data, send.bytes(), how, &error_);
  });
}

absl::Status PluginCommunicator::AllToAll(Buffer send, std::span<const Slice> to, Buffer receive,
                                          std::span<const Slice> from, const CallOptions& options) {
  if (std::cmp_not_equal(to.size(), size_) || std::cmp_not_equal(from.size(), size_) ||
      !ToRegions(send, to, &regions_[0]) || !ToRegions(receive, from, &regions_[size_])) {
    return fail_job_({Invalid("an all-to-all needs ", size_, " slices inside each of its two buffers.")});
  }
  // No size, as it may differ between ranks that are in step.
  return Issue("all-to-all", 0, options, [&](const LockstepCall* how) {
    return table_.all_to_all(comm_, send.data, &regions_[0], receive.data, &regions_[size_], how, &error_);
  });
}

absl::Status PluginCommunicator::Barrier(const CallOptions& options) {
  return Issue("barrier", 0, options, [&](const LockstepCall* how) { return table_.barrier(comm_, how, &error_); });
}

absl::Status PluginCommunicator::Drain() {
  return Enter([&] { return Retire(/*wait=*/true); });
}

absl::Status PluginCommunicator::Guarantee() {
  if (const Progress now = progress(); now.finished == now.started) return absl::OkStatus();
  return Enter([&] {
    RETURN_IF_ERROR(Retire(/*wait=*/false));
    // Interrupt takes the same two steps in the other order, so at least one of them sees the other's.
    guaranteed_ = issued_;
    return interrupted_ ? absl::AbortedError("the communicator was aborted.") : absl::OkStatus();
  });
}

}  // namespace lockstep::comm
