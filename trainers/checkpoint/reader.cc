#include "trainers/checkpoint/reader.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "base/packing.h"
#include "base/status.h"
#include "models/io/weights.h"

namespace lockstep::trainers {
namespace {

using models::StoredTensor;

// All but the tensors' bytes.
std::string PackOutline(const Checkpoint& checkpoint) {
  Packer packer;
  packer.AddText(Serialize(Checkpoint{checkpoint.progress}));
  for (const StoredTensor& tensor : checkpoint.tensors) {
    packer.AddText(tensor.name).AddText(tensor.dtype).Add(tensor.shape.size());
    for (const int64_t extent : tensor.shape) packer.Add(extent);
  }
  return packer.bytes();
}

absl::StatusOr<Checkpoint> UnpackOutline(Unpacker packed) {
  ASSIGN_OR_RETURN(const Checkpoint empty, ParseCheckpoint({.bytes = packed.TakeText()}));
  Checkpoint outline{empty.progress};
  while (!packed.empty()) {
    StoredTensor& tensor = outline.tensors.emplace_back();
    tensor.name = packed.TakeText();
    tensor.dtype = packed.TakeText();
    tensor.shape.resize(packed.Take());
    for (int64_t& extent : tensor.shape) extent = packed.Take();
  }
  return outline;
}

}  // namespace

absl::StatusOr<std::optional<CheckpointReader>> CheckpointReader::Share(std::optional<Checkpoint> checkpoint,
                                                                        comm::Job& job) {
  ASSIGN_OR_RETURN(const std::string outline, job.BroadcastState(checkpoint ? PackOutline(*checkpoint) : ""));
  if (outline.empty()) return std::nullopt;
  if (!checkpoint) {
    ASSIGN_OR_RETURN(checkpoint, UnpackOutline(Unpacker(outline)));
  }
  CheckpointReader reader(*std::move(checkpoint));
  if (job.size() > 1) reader.job_ = &job;
  return reader;
}

bool CheckpointReader::Has(const std::string& name) const {
  return std::ranges::count(checkpoint_.tensors, name, &StoredTensor::name) > 0;
}

absl::Status CheckpointReader::Stream(absl::FunctionRef<bool(const std::string&)> wanted, Taker take) const {
  struct Piece {
    const StoredTensor* tensor;
    size_t offset, size;
  };
  // Small tensors share a message.
  std::vector<std::vector<Piece>> messages;
  size_t last_size = kEvictionBytes;
  for (const StoredTensor& tensor : checkpoint_.tensors) {
    if (!wanted(tensor.name)) continue;
    for (size_t offset = 0; offset == 0 || offset < SizeOf(tensor); offset += kEvictionBytes) {
      if (last_size >= kEvictionBytes) messages.emplace_back(), last_size = 0;
      messages.back().push_back({&tensor, offset, std::min(kEvictionBytes, SizeOf(tensor) - offset)});
      last_size += messages.back().back().size;
    }
  }
  for (const std::vector<Piece>& pieces : messages) {
    std::string message;
    for (const auto& [tensor, offset, size] : pieces) {
      if (tensor->bytes.empty()) continue;
      message += tensor->bytes.substr(offset, size);
      checkpoint_.Evict(tensor->bytes.substr(offset, size));
    }
    if (job_ != nullptr) {
      ASSIGN_OR_RETURN(message, job_->BroadcastState(std::move(message)));
    }
    for (std::string_view rest = message; const auto& [tensor, offset, size] : pieces) {
      take(*tensor, offset, rest.substr(0, size));
      rest.remove_prefix(size);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> CheckpointReader::ReadBytes(const std::string& name) const {
  std::string all;
  RETURN_IF_ERROR(Stream([&](const std::string& other) { return other == name; },
                         [&](const StoredTensor& stored, size_t, std::string_view bytes) {
                           all.reserve(SizeOf(stored));
                           all += bytes;
                         }));
  return all;
}

absl::Status CheckpointReader::Fill(std::string_view prefix, std::span<const models::NamedTensor> tensors) const {
  std::map<std::string_view, at::IntArrayRef> shapes;
  for (const StoredTensor& stored : checkpoint_.tensors) shapes[stored.name] = stored.shape;
  std::map<std::string_view, at::Tensor> places;
  for (const auto& [name, tensor] : tensors) {
    if (!shapes.contains(name) && name == "optimizer/skipped_steps") continue;  // Optional in a checkpoint.
    if (!shapes.contains(name) || tensor.sizes() != shapes[name]) {
      return Invalid("the checkpoint does not fit the run's settings: it has no ", name, " of shape [",
                     absl::StrJoin(tensor.sizes(), ", "), "].");
    }
    places[name] = tensor.detach();
  }
  at::Tensor landing;  // The place itself, or a copy in the file's type and layout.
  const auto take = [&](const StoredTensor& stored, size_t offset, std::string_view bytes) {
    if (!places.contains(stored.name)) return;
    const at::Tensor& place = places[stored.name];
    const bool fits = place.is_cpu() && place.is_contiguous() && place.scalar_type() == models::TypeOf(stored);
    if (offset == 0) landing = fits ? place : at::empty(stored.shape, models::TypeOf(stored));
    std::ranges::copy(bytes, static_cast<char*>(landing.data_ptr()) + offset);
    if (offset + bytes.size() == landing.nbytes()) place.copy_(std::exchange(landing, {}));
  };
  return Stream([&](const std::string& name) { return name.starts_with(prefix); }, take);
}

}  // namespace lockstep::trainers
