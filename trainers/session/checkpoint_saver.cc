#include "trainers/session/checkpoint_saver.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/packing.h"
#include "base/status.h"
#include "data/size_limit.h"
#include "trainers/record/recorder.h"

namespace lockstep::trainers {
namespace {

namespace fs = std::filesystem;
using std::chrono_literals::operator""ms;

constexpr size_t kFewestFrozenBytes = size_t{1} << 20;
constexpr int64_t kAlignment = 64;

size_t BytesOf(const std::vector<models::NamedTensor>& tensors) {
  size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.nbytes();
  return bytes;
}

// What a tensor takes of the memory that it is copied to.
size_t StagedBytes(const at::Tensor& tensor) { return (tensor.nbytes() + kAlignment - 1) / kAlignment * kAlignment; }

bool IsFrozen(const models::NamedTensor& one) { return one.name.starts_with("model/") && !one.tensor.requires_grad(); }

// What other programs leave of the node's memory.
double AvailableMemory() {
  constexpr std::string_view kField = "MemAvailable:";
  const std::string text = ReadFile("/proc/meminfo").value_or("");
  const size_t at = text.find(kField);
  return at == text.npos ? 0 : 1024 * std::strtod(text.c_str() + at + kField.size(), nullptr);
}

}  // namespace

void CheckpointSaver::Expect(const std::vector<models::NamedTensor>& own) {
  size_t bytes = 0;
  for (const models::NamedTensor& one : own) bytes += IsFrozen(one) ? 0 : StagedBytes(one.tensor);
  if (bytes < kFewestBytesInBackground || !HasRoomFor(bytes)) return;
  touching_staging_ = std::async(std::launch::async, [bytes, memory = staging_.Get(bytes_with_room_, at::kByte)] {
    uint8_t* const first = memory.data_ptr<uint8_t>();
    for (size_t at = 0, page = getpagesize(); at < bytes; at += page) first[at] = 0;
  });
}

absl::Status CheckpointSaver::Save(const Progress& progress, CheckpointKind kind,
                                   const std::vector<models::NamedTensor>& own) {
  RETURN_IF_ERROR(Wait());
  std::vector<models::NamedTensor> frozen, rest;
  for (const models::NamedTensor& one : own) (IsFrozen(one) ? frozen : rest).push_back(one);
  std::vector<Part> parts;
  if (BytesOf(frozen) >= kFewestFrozenBytes) {
    const models::StoredCopies copies = models::ToStored(frozen);
    const std::string checksum = ChecksumOf({.tensors = copies.stored.tensors});
    parts.push_back({absl::StrCat(kFrozenPart, checksum, ".safetensors"), std::move(frozen)});
  } else {
    rest = own;
  }
  // Rank 0's rest goes into the checkpoint itself.
  if (journal_ == nullptr && !rest.empty()) {
    parts.push_back(
        {absl::StrCat(kChangingPart, progress.steps_done, "-", NewRunId(), ".safetensors"), std::exchange(rest, {})});
  }

  std::string own_names;
  for (const Part& part : parts) absl::StrAppend(&own_names, part.name, " ");
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank, job_.Gather(own_names));
  const std::vector<std::string> names = absl::StrSplit(absl::StrJoin(by_rank, ""), ' ', absl::SkipEmpty());
  const absl::StatusOr<std::optional<CheckpointSlot>> slot =
      journal_ != nullptr ? journal_->BeginCheckpoint(progress, kind, names) : std::nullopt;
  RETURN_IF_ERROR(job_.Agree(slot.status()));
  ASSIGN_OR_RETURN(const std::optional<Plan> plan, Agree(*slot, parts, BytesOf(rest)));
  if (!plan) return absl::OkStatus();
  for (const int rank : plan->without_folder) RETURN_IF_ERROR(SendToFirstRank(*plan, rank, parts));
  if (std::ranges::count(plan->without_folder, job_.rank()) > 0) parts.clear();

  std::vector<std::pair<fs::path, models::StoredCopies>> files;
  for (const auto& [name, tensors] : parts) {
    files.emplace_back(PathOfPart(plan->run, name), name.starts_with(kFrozenPart)
                                                        ? models::ToStored(tensors, /*copy=*/plan->in_background)
                                                        : Stage(tensors, plan->in_background));
  }
  is_progress_ =
      kind == CheckpointKind::kToResumeFrom && std::exchange(last_step_, progress.steps_done) != progress.steps_done;
  others_ = Others::kWriting;
  writing_ = std::async(std::launch::async, [files = std::move(files)]() mutable {
    for (const auto& [file, copies] : std::exchange(files, {}))
      RETURN_IF_ERROR(WriteCheckpointFile(file, {.tensors = copies.stored.tensors}));
    return absl::OkStatus();
  });
  if (*slot) {
    std::vector<fs::path> awaited;
    for (const std::string& name : names) awaited.push_back(PathOfPart(plan->run, name));
    committing_ = std::async(std::launch::async, [this, awaited, writing = writing_, commit = (*slot)->commit,
                                                  copies = Stage(rest, plan->in_background)]() mutable {
      const models::StoredCopies held = std::move(copies);
      return writing.get().ok() && AwaitFiles(awaited) ? commit(held.stored.tensors) : absl::OkStatus();
    });
  }
  return plan->in_background ? absl::OkStatus() : Wait();
}

// Leaves out the parts that the folder has already. Returns nothing if the checkpoint is not wanted.
absl::StatusOr<std::optional<CheckpointSaver::Plan>> CheckpointSaver::Agree(const std::optional<CheckpointSlot>& slot,
                                                                            std::vector<Part>& parts,
                                                                            size_t other_bytes) {
  Packer offer;
  if (slot) {
    offer.AddText(slot->run.string()).AddText(slot->writer);
    for (const std::string& name : slot->stored_parts) offer.AddText(name);
  }
  ASSIGN_OR_RETURN(const std::string told, job_.BroadcastState(offer.bytes()));
  if (told.empty()) return std::nullopt;
  Unpacker folder(told);
  Plan plan{folder.TakeText()};
  const bool sees_folder = IsWrittenBy(plan.run, std::string(folder.TakeText())) || slot;
  while (!folder.empty())
    std::erase_if(parts, [name = folder.TakeText()](const Part& part) { return part.name == name; });
  size_t bytes = other_bytes;
  for (const Part& part : parts) bytes += BytesOf(part.tensors);

  const Packer own = Packer().Add(sees_folder || parts.empty()).Add(HasRoomFor(bytes)).Add(bytes);
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank, job_.AllGather(own.bytes()));
  bool all_have_room = true;
  double total = 0;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    Unpacker theirs(by_rank[rank]);
    if (theirs.Take() == 0) plan.without_folder.push_back(rank);
    all_have_room &= theirs.Take() != 0;
    total += theirs.Take();
  }
  plan.in_background = all_have_room && total >= kFewestBytesInBackground;
  return plan;
}

// The copy has to fit beside training at its peak, if each process of this node needs as much.
bool CheckpointSaver::HasRoomFor(size_t bytes) {
  if (bytes <= bytes_with_room_) return true;  // The peak would now count an earlier copy.
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  const double needed = 1.25 * (1024.0 * usage.ru_maxrss + bytes);
  for (const auto kind : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit = {}; getrlimit(kind, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) return false;
  }
  if (needed * job_.local_size() > data::MachineMemory() || 2.0 * bytes * job_.local_size() > AvailableMemory())
    return false;
  bytes_with_room_ = bytes + bytes / 16;
  return true;
}

models::StoredCopies CheckpointSaver::Stage(std::vector<models::NamedTensor> tensors, bool copy) {
  if (!copy) return models::ToStored(tensors);
  if (touching_staging_.valid()) touching_staging_.get();
  size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += StagedBytes(tensor);
  // What is to spare costs nothing until it is touched, and lets a checkpoint grow a little in the same memory.
  const at::Tensor memory = staging_.Get(std::max(bytes_with_room_, bytes), at::kByte);
  for (int64_t offset = 0; auto& [name, tensor] : tensors) {
    const at::Tensor place = memory.narrow(0, offset, tensor.nbytes()).view(tensor.scalar_type()).view(tensor.sizes());
    offset += StagedBytes(tensor);
    tensor = place.copy_(tensor.detach());
  }
  return models::ToStored(tensors);
}

absl::Status CheckpointSaver::SendToFirstRank(const Plan& plan, int rank, const std::vector<Part>& parts) {
  const bool sends = job_.rank() == rank;
  for (size_t index = 0;; ++index) {
    const Part part = sends && index < parts.size() ? parts[index] : Part();
    const models::StoredCopies copies = models::ToStored(part.tensors);
    std::string header;
    std::vector<std::string_view> pieces;
    for (std::string_view rest : models::PiecesOf(ContentOf({.tensors = copies.stored.tensors}), header)) {
      for (; !rest.empty(); rest.remove_prefix(pieces.back().size())) pieces.push_back(rest.substr(0, kEvictionBytes));
    }
    ASSIGN_OR_RETURN(const std::vector<std::string> outlines,
                     job_.AllGather(Packer().AddText(part.name).Add(pieces.size()).bytes()));
    Unpacker outline(outlines[rank]);
    const std::string name(outline.TakeText());
    if (name.empty()) return absl::OkStatus();
    const auto pass_on = [&, count = static_cast<size_t>(outline.Take())](Append append) {
      for (size_t piece = 0; piece < count; ++piece) {
        ASSIGN_OR_RETURN(const std::vector<std::string> came, job_.Gather(sends ? std::string(pieces[piece]) : ""));
        if (!came.empty()) RETURN_IF_ERROR(append(came[rank]));
      }
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(job_.rank() == 0 ? WriteFileAtomically(PathOfPart(plan.run, name), pass_on)
                                     : pass_on([](std::string_view) { return absl::OkStatus(); }));
  }
}

// A file gets its name only once it is whole. NFS may show that late, so the ranks' own word counts too.
bool CheckpointSaver::AwaitFiles(const std::vector<fs::path>& files) const {
  const auto exists = [](const fs::path& file) {
    std::error_code ignored;
    return fs::exists(file, ignored);
  };
  for (int patience = 100; others_ != Others::kDone && !std::ranges::all_of(files, exists);
       std::this_thread::sleep_for(10ms)) {
    if (others_ == Others::kLost && --patience == 0) return false;
  }
  return true;
}

absl::Status CheckpointSaver::TakeResult(std::shared_future<absl::Status>& work) {
  if (!work.valid()) return absl::OkStatus();
  RETURN_IF_ERROR(work.get());  // A failure stays, for whoever asks next.
  work = {};
  if (!writing_.valid() && !committing_.valid() && std::exchange(is_progress_, false)) job_.NoteCheckpoint();
  return absl::OkStatus();
}

absl::Status CheckpointSaver::Wait() {
  RETURN_IF_ERROR(job_.Agree(TakeResult(writing_)));
  others_ = Others::kDone;
  return job_.Agree(TakeResult(committing_));
}

absl::Status CheckpointSaver::Poll() {
  for (std::shared_future<absl::Status>* work : {&writing_, &committing_}) {
    if (work->valid() && work->wait_for(0ms) == std::future_status::ready) RETURN_IF_ERROR(TakeResult(*work));
  }
  return absl::OkStatus();
}

void CheckpointSaver::GiveUp() {
  if (others_ == Others::kWriting) others_ = Others::kLost;
  for (std::shared_future<absl::Status>* work : {&writing_, &committing_}) TakeResult(*work).IgnoreError();
}

}  // namespace lockstep::trainers
