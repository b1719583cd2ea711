#include "trainers/sync/collectives.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "trainers/device/cuda_calls.h"
#include "trainers/sync/checksum.h"

namespace lockstep::trainers {
namespace {

comm::DataType TypeOf(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kByte:
      return comm::DataType::kUint8;
    case at::kInt:
      return comm::DataType::kInt32;
    case at::kLong:
      return comm::DataType::kInt64;
    case at::kHalf:
      return comm::DataType::kFloat16;
    case at::kBFloat16:
      return comm::DataType::kBFloat16;
    case at::kFloat:
      return comm::DataType::kFloat32;
    case at::kDouble:
      return comm::DataType::kFloat64;
    default:
      TORCH_CHECK(false, "tensors of type ", tensor.scalar_type(), " can't be sent.");
  }
}

comm::Buffer BufferOf(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_contiguous(), "only contiguous tensors can be sent.");
  return {tensor.data_ptr(), static_cast<size_t>(tensor.numel()), TypeOf(tensor)};
}

}  // namespace

at::Tensor Collectives::Mirror(const at::Tensor& tensor, int which) {
  if (!staged_) return tensor;
  return pinned_[which]
      .Get(tensor.numel(), at::TensorOptions(tensor.dtype()).pinned_memory(device_.is_cuda()))
      .view(tensor.sizes());
}

void Collectives::Copy(const at::Tensor& from, const at::Tensor& to) const {
  if (staged_) to.copy_(from);
}

void Collectives::Copy(const at::Tensor& from, const at::Tensor& to, std::span<const comm::Slice> slices) const {
  if (!staged_) return;
  comm::Slice last;
  for (const comm::Slice& slice : slices) {
    if (slice.count == 0 || (slice.offset == last.offset && slice.count == last.count)) continue;
    to.view(-1).narrow(0, slice.offset, slice.count).copy_(from.view(-1).narrow(0, slice.offset, slice.count));
    last = slice;
  }
}

void Collectives::Note(const at::Tensor& values, std::span<const comm::Slice> by_peer,
                       std::vector<uint32_t>& checksums) const {
  for (int peer = 0; peer < std::ssize(checksums); ++peer) {
    const auto [offset, count] = by_peer[peer];
    if (peer != rank() && count > 0)
      checksums[peer] = Checksum(values.view(-1).narrow(0, offset, count), checksums[peer]);
  }
}

comm::CallOptions Collectives::Options(std::string_view label) const {
  const NativeStream stream = staged_ ? NativeStream() : CurrentStream(device_);
  return {.stream = stream.handle, .label = label, .capturing = stream.capturing};
}

absl::Status Collectives::AllReduce(const at::Tensor& values, comm::ReduceOp op, std::string_view label) {
  if (size() == 1) return absl::OkStatus();
  const at::Tensor mirror = Mirror(values, 0);
  Copy(values, mirror);
  RETURN_IF_ERROR(communicator_.AllReduce(BufferOf(mirror), op, Options(label)));
  Copy(mirror, values);
  return absl::OkStatus();
}

absl::Status Collectives::Broadcast(const at::Tensor& values, std::string_view label, int root) {
  if (size() == 1 || values.numel() == 0) return absl::OkStatus();
  if (!values.is_contiguous()) {
    const at::Tensor copy = values.contiguous();
    RETURN_IF_ERROR(Broadcast(copy, label, root));
    values.copy_(copy);
    return absl::OkStatus();
  }
  const at::Tensor bytes = AsBytes(values), mirror = Mirror(bytes, 0);
  if (rank() == root) Copy(bytes, mirror);
  RETURN_IF_ERROR(communicator_.Broadcast(BufferOf(mirror), root, Options(label)));
  if (rank() != root) Copy(mirror, bytes);
  return absl::OkStatus();
}

absl::Status Collectives::AllGather(const at::Tensor& all, std::string_view label) {
  if (size() == 1) return absl::OkStatus();
  const at::Tensor mirror = Mirror(all, 0);
  const comm::Buffer whole = BufferOf(mirror);
  const comm::Slice own{rank() * (whole.count / size()), whole.count / size()};
  Copy(all, mirror, {&own, 1});
  const comm::Buffer part{static_cast<char*>(whole.data) + own.offset * comm::SizeOf(whole.dtype), own.count,
                          whole.dtype};
  std::vector<comm::Slice> from;
  for (size_t peer = 0; peer < transit_.sent.size(); ++peer) from.push_back({peer * own.count, own.count});
  Note(all, std::vector(from.size(), own), transit_.sent);
  RETURN_IF_ERROR(communicator_.AllGather(part, whole, Options(label)));
  Copy(mirror, all);
  Note(all, from, transit_.received);
  return absl::OkStatus();
}

absl::Status Collectives::AllToAll(const at::Tensor& send, std::span<const comm::Slice> to, const at::Tensor& receive,
                                   std::span<const comm::Slice> from, std::string_view label) {
  if (size() == 1) {
    if (to[0].count > 0)
      receive.narrow(0, from[0].offset, from[0].count).copy_(send.narrow(0, to[0].offset, to[0].count));
    return absl::OkStatus();
  }
  const at::Tensor outgoing = Mirror(send, 0), incoming = Mirror(receive, 1);
  Note(send, to, transit_.sent);
  Copy(send, outgoing, to);
  RETURN_IF_ERROR(communicator_.AllToAll(BufferOf(outgoing), to, BufferOf(incoming), from, Options(label)));
  Copy(incoming, receive, from);
  Note(receive, from, transit_.received);
  return absl::OkStatus();
}

absl::StatusOr<at::Tensor> Collectives::Stack(const at::Tensor& value, std::string_view label) {
  std::vector<int64_t> sizes = value.sizes().vec();
  sizes.insert(sizes.begin(), size());
  at::Tensor all = at::empty(sizes, value.options());
  all[rank()].copy_(value);
  RETURN_IF_ERROR(AllGather(all, label));
  return all;
}

absl::StatusOr<std::vector<std::string>> Collectives::AllGatherOnHost(std::string value, std::string_view label) {
  if (size() == 1) return std::vector{std::move(value)};
  if (!blocking()) return communicator_.AllGatherOnHost(std::move(value), label);
  std::string all(value.size() * size(), 0);
  RETURN_IF_ERROR(communicator_.AllGather({value.data(), value.size()}, {all.data(), all.size()}, {.label = label}));
  return std::vector<std::string>(absl::StrSplit(all, absl::ByLength(value.size())));
}

absl::Status Collectives::IntersectOnHost(std::span<uint8_t> flags, std::string_view label) {
  if (blocking()) return communicator_.AllReduce({flags.data(), flags.size()}, comm::ReduceOp::kMin, {.label = label});
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank, AllGatherOnHost({flags.begin(), flags.end()}, label));
  for (const std::string& theirs : by_rank) std::ranges::transform(flags, theirs, flags.begin(), std::bit_and());
  return absl::OkStatus();
}

absl::Status Collectives::Watch(std::string_view label) {
  if (size() == 1) return absl::OkStatus();
  return communicator_.AllReduce({}, comm::ReduceOp::kSum, Options(label));
}

}  // namespace lockstep::trainers
