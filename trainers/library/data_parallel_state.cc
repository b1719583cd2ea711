#include "trainers/library/data_parallel_state.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>

#include <cmath>
#include <map>
#include <sstream>

#include "absl/functional/function_ref.h"
#include "base/status.h"

namespace lockstep::trainers {
namespace {

std::vector<models::NamedTensor> Clones(std::vector<models::NamedTensor> tensors) {
  for (auto& [name, tensor] : tensors) tensor = tensor.detach().clone();
  return tensors;
}

std::string Saved(absl::FunctionRef<void(torch::serialize::OutputArchive&)> save) {
  torch::serialize::OutputArchive archive;
  save(archive);
  std::ostringstream bytes;
  archive.save_to(bytes);
  return std::move(bytes).str();
}

torch::serialize::InputArchive Opened(const std::string& bytes, at::Device device) {
  torch::serialize::InputArchive archive;
  archive.load_from(bytes.data(), bytes.size(), device);
  return archive;
}

// An archive is the only way to the tensors in a state of any kind.
void MoveTo(at::Device device, torch::optim::OptimizerParamState& state) {
  torch::serialize::InputArchive archive =
      Opened(Saved([&state](torch::serialize::OutputArchive& out) { state.serialize(out); }), device);
  state.serialize(archive);
}

}  // namespace

BufferBroadcast::BufferBroadcast(std::vector<models::NamedTensor> buffers, at::Device device)
    : buffers_(std::move(buffers)), message_(Clones(buffers_), 1, device) {}

absl::Status BufferBroadcast::Run(Collectives& collectives) {
  if (collectives.size() == 1) return absl::OkStatus();
  struct Lists {
    std::vector<at::Tensor> own, sent;
  };
  std::map<at::ScalarType, Lists> by_type;  // A GPU copies a list of one type in one kernel.
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const at::Tensor &own = buffers_[i].tensor, &sent = message_.tensors(0)[i].tensor;
    if (own.sizes() != sent.sizes() || own.scalar_type() != sent.scalar_type()) {
      return Invalid("the buffer ", buffers_[i].name, " has changed its shape or type since DataParallel was made.\n",
                     "Give it its final ones before.");
    }
    // Autograd may have saved a buffer for a later backward pass, and must not see this write.
    by_type[own.scalar_type()].own.push_back(own.variable_data());
    by_type[own.scalar_type()].sent.push_back(sent);
  }
  const bool sends = collectives.rank() == 0;
  for (const auto& [type, lists] : by_type) {
    if (sends) at::_foreach_copy_(lists.sent, lists.own);
  }
  RETURN_IF_ERROR(collectives.Broadcast(message_.bytes(0), "the broadcast of buffers"));
  for (const auto& [type, lists] : by_type) {
    if (!sends) at::_foreach_copy_(lists.own, lists.sent);
  }
  return absl::OkStatus();
}

absl::Status CheckSameParameters(const FlatLayout& layout, Collectives& collectives) {
  if (collectives.size() == 1) return absl::OkStatus();
  constexpr double kRounding = 1e-4;  // Of a parameter's norm.
  std::vector<at::Tensor> own;
  for (int i = 0; i < layout.size(); ++i) {
    const at::Tensor values = layout.parameter(i).detach();
    own.push_back(at::linalg_vector_norm(values, 2, std::nullopt, false, at::kDouble));
    own.push_back(values.sum(at::kDouble));
  }
  ASSIGN_OR_RETURN(at::Tensor all, collectives.Stack(at::stack(own), "the comparison of parameters"));
  all = all.cpu().view({collectives.size(), layout.size(), 2});
  const auto by_rank = all.accessor<double, 3>();
  for (int rank = 1; rank < collectives.size(); ++rank) {
    for (int i = 0; i < layout.size(); ++i) {
      const auto first = by_rank[0][i], other = by_rank[rank][i];
      const double apart = std::max(std::abs(first[0] - other[0]), std::abs(first[1] - other[1]));
      if (!(apart > kRounding * first[0])) continue;
      return absl::FailedPreconditionError(absl::StrCat(
          "the parameter ", layout.name(i), " of rank ", rank, " differs from rank 0's.\n",
          "After loading a checkpoint on rank 0 only, call BroadcastState(optimizer) on all ranks. Otherwise, see that "
          "all ranks step their optimizers alike."));
    }
  }
  return absl::OkStatus();
}

absl::Status BroadcastOptimizer(torch::optim::Optimizer& optimizer, comm::Job& job) {
  const auto save = [&optimizer](torch::serialize::OutputArchive& out) { optimizer.save(out); };
  ASSIGN_OR_RETURN(const std::string bytes, job.Broadcast(job.rank() == 0 ? Saved(save) : ""));
  if (job.rank() != 0) {
    torch::serialize::InputArchive archive = Opened(bytes, at::kCPU);
    optimizer.load(archive);
  }
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      const auto found = optimizer.state().find(parameter.unsafeGetTensorImpl());
      if (found != optimizer.state().end()) MoveTo(parameter.device(), *found->second);
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
