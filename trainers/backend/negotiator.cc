#include "trainers/backend/negotiator.h"

#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "base/packing.h"
#include "base/status.h"
#include "comm/membership/diagnosis.h"
#include "comm/plugin_choice.h"
#include "models/torch_errors.h"
#include "trainers/device/setup.h"

namespace lockstep::trainers {
namespace {

using Kind = Request::Kind;

// Larger sums gain nothing from sharing a message, which takes two copies.
constexpr size_t kFusionBytes = 1 << 20;
// Another thread of the program may yet submit what the ranks wait for.
constexpr std::chrono::seconds kStuckLimit(3);
constexpr std::chrono::milliseconds kPauseBetweenCycles(2);

// A line for each text, with the ranks that have it.
std::string ByRank(const std::vector<std::string>& texts) {
  std::map<std::string, std::vector<int>> ranks;
  for (int rank = 0; rank < std::ssize(texts); ++rank) ranks[texts[rank]].push_back(rank);
  std::string lines;
  for (const std::string& text : texts) {
    if (const auto node = ranks.extract(text))
      absl::StrAppend(&lines, "\n  ", comm::NameRanks(node.mapped()), ": ", text);
  }
  return lines;
}

c10::Stream CurrentStreamOf(const at::Tensor& tensor) {
  return c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(tensor.device());
}

bool CanFuse(const Request& a, const Request& b) {
  return a.IsOrderedSum() && b.IsOrderedSum() && a.tensor.dtype() == b.tensor.dtype() &&
         a.tensor.device() == b.tensor.device() && std::max(a.tensor.nbytes(), b.tensor.nbytes()) <= kFusionBytes;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Negotiator>> Negotiator::Start(Client& client) {
  std::unique_ptr<Negotiator> queue(new Negotiator(client));
  Group& group = client.group();
  RETURN_IF_ERROR(group.OnAll([&] {
    Config config = client.config();
    config.device = "cpu";
    config.comm = comm::NamedPlugin(config.comm);
    if (config.comm != "auto") {
      // Programs that train over NCCL send objects and metrics from the host too.
      ASSIGN_OR_RETURN(const comm::Plugin named, comm::Plugin::Load(config.comm));
      if (!named.info().host_memory && !SurveyGpus().gpus.empty()) config.comm = "auto";
    }
    ASSIGN_OR_RETURN(config.comm, client.SettlePlugin(config.comm, /*gpus=*/0));
    return group.Prepare(config, {}, {});
  }));
  RETURN_IF_ERROR(client.connect(group));
  queue->on_cpu_.emplace(group.collectives());
  queue->thread_ = std::thread(&Negotiator::Serve, queue.get());
  return queue;
}

void Negotiator::Stop() {
  if (!thread_.joinable()) return;
  const absl::Status stopped = absl::AbortedError("the program stopped without leaving the job.");
  std::unique_lock lock(mutex_);
  const bool running = ended_.ok();
  ended_.Update(stopped);
  lock.unlock();
  changed_.notify_all();
  if (running) client_.job().Fail(stopped).IgnoreError();
  thread_.join();
}

absl::StatusOr<std::shared_ptr<Negotiator::Work>> Negotiator::Submit(Request collective, const std::string& name) {
  RETURN_IF_ERROR(collective.Check(ranks_));
  auto work = std::make_shared<Work>(std::move(collective), "'" + name + "'");
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(ended_);
  if (const at::Tensor& tensor = work->collective.tensor; tensor.defined() && tensor.is_cuda()) {
    if (gpu_.value_or(tensor.device()) != tensor.device()) {
      return Invalid(work->collective.call, " got a tensor on ", tensor.device().str(), " after one on ", gpu_->str(),
                     ".\nA process uses one GPU.");
    }
    gpu_ = tensor.device();
    work->ready = std::make_shared<c10::Event>(c10::kCUDA);
    work->ready->record(CurrentStreamOf(tensor));
  }
  if (name.empty()) {
    work->name = absl::StrCat("#", ++unnamed_);
  } else if (std::ranges::count(pending_, work->name, &Work::name) > 0) {
    return Invalid("a collective named ", work->name, " is still under way.\nWait for it, or use another name.");
  }
  pending_.push_back(work);
  changed_.notify_all();
  return work;
}

std::optional<absl::Status> Negotiator::Wait(Work& work, std::chrono::duration<double> limit) {
  std::unique_lock lock(mutex_);
  work.awaited |= limit.count() > 0;
  changed_.wait_for(lock, limit, [&] { return work.result.has_value(); });
  if (work.result && work.done && limit.count() > 0) {
    const c10::Stream stream = CurrentStreamOf(work.collective.tensor);
    work.done->block(stream);
    // The output's memory belongs to the side stream.
    if (work.collective.output.defined()) work.collective.output.record_stream(stream);
  }
  return work.result;
}

void Negotiator::Serve() {
  const c10::InferenceMode writes_any_tensor;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, [this] { return !pending_.empty() || !ended_.ok(); }), ended_.ok()) {
    lock.unlock();
    absl::Status status = models::CatchTorchErrors([this] { return Cycle(); });
    if (!status.ok()) status = client_.job().Fail(status);
    lock.lock();
    ended_.Update(status);
  }
  for (const auto& work : pending_) work->result = ended_;
  changed_.notify_all();
}

absl::Status Negotiator::Cycle() {
  Works own;
  ASSIGN_OR_RETURN(const std::vector<std::vector<Offer>> offers, Negotiate(own));
  Works group;
  bool progressed = false;
  for (const Offer& first : offers[0]) {
    std::vector<std::string> signatures;
    std::vector<int64_t> rows;
    for (const std::vector<Offer>& theirs : offers) {
      const auto offer = std::ranges::find(theirs, first.name, &Offer::name);
      if (offer == theirs.end()) break;
      signatures.push_back(offer->signature);
      rows.push_back(offer->rows);
    }
    if (signatures.size() < offers.size()) continue;
    progressed = true;
    const std::shared_ptr<Work>& work = *std::ranges::find(own, first.name, &Work::name);
    if (std::ranges::count(signatures, first.signature) < std::ssize(offers)) {
      const absl::Status mismatch = Invalid("the ranks disagree on collective ", first.name, ":", ByRank(signatures));
      if (work->collective.kind == Kind::kLeave) return mismatch;
      Complete({work}, mismatch);
      continue;
    }
    work->collective.received = std::move(rows);
    if (!group.empty() && !CanFuse(group[0]->collective, work->collective))
      RETURN_IF_ERROR(Run(std::exchange(group, {})));
    group.push_back(work);
  }
  if (!progressed) return AwaitMore(offers);
  stuck_since_.reset();
  return group.empty() ? absl::OkStatus() : Run(group);
}

absl::StatusOr<std::vector<std::vector<Negotiator::Offer>>> Negotiator::Negotiate(Works& works) {
  Packer own;
  {
    const std::lock_guard lock(mutex_);
    works = pending_;
    for (const auto& work : works) {
      const Request& collective = work->collective;
      own.AddText(work->name).AddText(collective.Signature()).Add(work->awaited).Add(collective.splits.size());
      for (const int64_t split : collective.splits) own.Add(split);
      own.Add(collective.kind == Kind::kExchange ? collective.tensor.size(0) : 0);
    }
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> messages, client_.job().AllGather(own.bytes()));
  std::vector<std::vector<Offer>> offers;
  for (const std::string& message : messages) {
    std::vector<Offer>& theirs = offers.emplace_back();
    for (Unpacker in(message); !in.empty();) {
      Offer offer{std::string(in.TakeText()), std::string(in.TakeText()), in.Take() != 0};
      std::vector<double> splits(static_cast<size_t>(in.Take()));
      for (double& split : splits) split = in.Take();
      const double all_rows = in.Take();
      offer.rows = splits.empty() ? all_rows : splits[client_.job().rank()];
      theirs.push_back(std::move(offer));
    }
  }
  return offers;
}

absl::Status Negotiator::AwaitMore(const std::vector<std::vector<Offer>>& offers) {
  std::vector<std::string> waits;
  for (const std::vector<Offer>& theirs : offers) {
    const auto offer = std::ranges::find(theirs, true, &Offer::awaited);
    if (offer != theirs.end()) waits.push_back(absl::StrCat(offer->name, ", ", offer->signature));
  }
  const auto now = std::chrono::steady_clock::now();
  stuck_since_ = waits.size() < offers.size() ? now : stuck_since_.value_or(now);
  if (now - *stuck_since_ > kStuckLimit)
    return absl::FailedPreconditionError("each rank waits for a collective that another has not called:" +
                                         ByRank(waits));
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kPauseBetweenCycles);
  return absl::OkStatus();
}

absl::Status Negotiator::Run(const Works& group) {
  const Request& first = group[0]->collective;
  if (first.kind == Kind::kLeave) {
    RETURN_IF_ERROR(client_.job().Leave());
    const std::lock_guard lock(mutex_);
    ended_.Update(Invalid("this process has left the job."));
  } else if (first.kind == Kind::kBarrier) {
    // The negotiation was one for the hosts. Like NCCL's own, it also waits for the earlier collectives.
    if (on_gpu_) RETURN_IF_ERROR(on_gpu_->Drain());
  } else {
    std::vector<Request*> collectives;
    std::vector<SideStream::Mark> ready;
    for (const auto& work : group) {
      collectives.push_back(&work->collective);
      ready.push_back(work->ready);
    }
    ASSIGN_OR_RETURN(RequestExecutor * executor, ExecutorFor(first.tensor.device()));
    ASSIGN_OR_RETURN(const SideStream::Mark done, executor->Run(collectives, ready));
    for (const auto& work : group) work->done = done;
  }
  Complete(group, absl::OkStatus());
  return absl::OkStatus();
}

// All ranks meet their first tensor on a GPU in the same collective, so they can connect then.
absl::StatusOr<RequestExecutor*> Negotiator::ExecutorFor(at::Device device) {
  if (device.is_cpu()) return &*on_cpu_;
  if (on_gpu_) return &*on_gpu_;
  Group& group = gpu_group_.emplace(client_.job());
  RETURN_IF_ERROR(group.OnAll([&] {
    UseDevice(device);
    const GpuSurvey survey = SurveyGpus();
    Config config = client_.config();
    config.device = "cuda";
    ASSIGN_OR_RETURN(config.comm, client_.SettlePlugin(comm::NamedPlugin(config.comm), survey.gpus.size()));
    return group.Prepare(config, survey, DescribeCudaBuild(), device.index());
  }));
  RETURN_IF_ERROR(group.Connect());
  return &on_gpu_.emplace(group.collectives());
}

void Negotiator::Complete(const Works& works, const absl::Status& result) {
  {
    const std::lock_guard lock(mutex_);
    for (const auto& work : works) {
      work->result = result;
      std::erase(pending_, work);
    }
  }
  changed_.notify_all();
}

}  // namespace lockstep::trainers
