#include "trainers/backend/request.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/minimum.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace lockstep::trainers {
namespace {

using Kind = Request::Kind;
using Op = Request::Op;

constexpr const char* kOpNames[] = {"sum", "product", "min", "max", "and", "or", "xor"};

at::Tensor Combine(Op op, const at::Tensor& a, const at::Tensor& b) {
  switch (op) {
    case Op::kSum:
      return a.add(b);
    case Op::kProduct:
      return a.mul(b);
    case Op::kMin:
      return at::minimum(a, b);
    case Op::kMax:
      return at::maximum(a, b);
    case Op::kAnd:
      return a.bitwise_and(b);
    case Op::kOr:
      return a.bitwise_or(b);
    default:
      return a.bitwise_xor(b);
  }
}

}  // namespace

std::string Request::Signature() const {
  if (!tensor.defined()) return call;
  const bool any_rows = kind == Kind::kExchange;
  return absl::StrCat(call, kind == Kind::kAllReduce ? absl::StrCat(" (", kOpNames[static_cast<int>(op)], ")") : "",
                      kind == Kind::kBroadcast ? absl::StrCat(" from rank ", root) : "", " of ",
                      c10::toString(tensor.scalar_type()), any_rows ? " rows [" : " [",
                      absl::StrJoin(tensor.sizes().slice(any_rows ? 1 : 0), ", "), "] on ",
                      c10::DeviceTypeName(tensor.device().type(), /*lower_case=*/true));
}

absl::Status Request::Check(int ranks) const {
  if (!tensor.defined()) return absl::OkStatus();
  if (tensor.layout() != at::kStrided || (!tensor.is_cpu() && !tensor.is_cuda()))
    return Invalid(call, " takes dense tensors on the CPU or a GPU, not ", tensor.toString(), ".");
  if (root < 0 || root >= ranks) return Invalid(call, ": there is no rank ", root, " among ", ranks, ".");
  if (op >= Op::kAnd && !at::isIntegralType(tensor.scalar_type(), /*includeBool=*/true))
    return Invalid(call, ": a bitwise reduction takes integers, not ", c10::toString(tensor.scalar_type()), ".");
  if (kind != Kind::kExchange) return absl::OkStatus();
  if (tensor.dim() == 0) return Invalid(call, " takes a tensor with at least one dimension.");
  if (splits.empty() || (std::ssize(splits) == ranks && std::ranges::min(splits) >= 0 &&
                         std::reduce(splits.begin(), splits.end()) == tensor.size(0)))
    return absl::OkStatus();
  return Invalid(call, ": the splits [", absl::StrJoin(splits, ", "), "] don't share ", tensor.size(0), " rows among ",
                 ranks, " ranks.");
}

bool Request::IsOrderedSum() const {
  return kind == Kind::kAllReduce && op == Op::kSum && tensor.is_floating_point() && tensor.element_size() > 1;
}

absl::StatusOr<SideStream::Mark> RequestExecutor::Run(std::span<Request* const> group,
                                                      std::span<const SideStream::Mark> ready) {
  // The first calls only make the stream wait.
  for (const SideStream::Mark& mark : ready) RETURN_IF_ERROR(stream_.Run(mark, absl::OkStatus));
  RETURN_IF_ERROR(stream_.Run(ready[0], [&] { return Enqueue(group); }));
  RETURN_IF_ERROR(collectives_.Guarantee());
  for (const Request* one : group) stream_.Uses(one->tensor);
  return stream_.MarkSide();
}

absl::Status RequestExecutor::Enqueue(std::span<Request* const> group) {
  const Request& first = *group[0];
  if (first.kind == Kind::kExchange) return Exchange(first);
  if (first.kind == Kind::kBroadcast) return collectives_.Broadcast(first.tensor, first.call, first.root);
  return first.IsOrderedSum() ? Sum(group) : Fold(first);
}

absl::Status RequestExecutor::Sum(std::span<Request* const> group) {
  std::vector<at::Tensor> parts;
  for (const Request* one : group) parts.push_back(one->tensor.contiguous().view(-1));
  const at::Tensor flat = parts.size() == 1 ? parts[0] : at::cat(parts);
  if (flat.numel() == 0) return absl::OkStatus();
  RETURN_IF_ERROR(sum_->Average({&flat, 1}, flat, group[0]->call));
  if (group.size() == 1 && group[0]->tensor.is_contiguous()) return absl::OkStatus();
  for (int64_t offset = 0; const Request* one : group) {
    one->tensor.copy_(flat.narrow(0, offset, one->tensor.numel()).view(one->tensor.sizes()));
    offset += one->tensor.numel();
  }
  return absl::OkStatus();
}

// A library's own minimum or product may treat NaN, the sign of zero and rounding in its own way.
absl::Status RequestExecutor::Fold(const Request& collective) {
  const at::Tensor& tensor = collective.tensor;
  if (tensor.numel() == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(at::Tensor all, collectives_.Stack(AsBytes(tensor.contiguous()), collective.call));
  all = all.view(tensor.scalar_type());
  at::Tensor result = all[0];
  for (int rank = 1; rank < collectives_.size(); ++rank) result = Combine(collective.op, result, all[rank]);
  tensor.copy_(result.view(tensor.sizes()));
  return absl::OkStatus();
}

absl::Status RequestExecutor::Exchange(const Request& collective) {
  const at::Tensor& tensor = collective.tensor;
  const size_t row_bytes = c10::multiply_integers(tensor.sizes().slice(1)) * tensor.element_size();
  std::vector<comm::Slice> to, from;
  size_t sent = 0, received = 0;
  for (int rank = 0; rank < collectives_.size(); ++rank) {
    to.push_back({collective.splits.empty() ? 0 : sent, collective.RowsFor(rank) * row_bytes});
    from.push_back({received, collective.received[rank] * row_bytes});
    sent += to.back().count;
    received += from.back().count;
  }
  std::vector<int64_t> sizes = tensor.sizes().vec();
  sizes[0] = std::reduce(collective.received.begin(), collective.received.end());
  collective.output.resize_(sizes);
  return collectives_.AllToAll(AsBytes(tensor.contiguous()), to, AsBytes(collective.output), from, collective.call);
}

}  // namespace lockstep::trainers
