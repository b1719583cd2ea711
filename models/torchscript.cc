#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/graph_iterator.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "base/files.h"
#include "base/status.h"
#include "models/architectures.h"
#include "models/torch_errors.h"

namespace lockstep::models {
namespace {

// Whether BatchNorm or dropout trains, if that doesn't follow the module's mode, as after tracing.
std::optional<bool> FixedModeOf(const torch::jit::Node& node) {
  const std::string_view kind = node.kind().toQualString();
  if (kind == "aten::batch_norm")
    return node.input(3)->mustBeNone() ? std::nullopt : torch::jit::constant_as<bool>(node.input(5));
  const bool drops = kind.starts_with("aten::") && kind.find("dropout") != kind.npos && node.inputs().size() == 3 &&
                     torch::jit::constant_as<double>(node.input(1)) != 0.0;
  return drops ? torch::jit::constant_as<bool>(node.input(2)) : std::nullopt;
}

std::shared_ptr<torch::jit::Graph> InlinedForward(const torch::jit::Module& module) {
  std::shared_ptr<torch::jit::Graph> graph = module.get_method("forward").graph()->copy();
  torch::jit::Inline(*graph);
  return graph;
}

// Refuses what would make the result depend on which process evaluates which batch, or runs which replica.
absl::Status CheckForward(const torch::jit::Module& module) {
  std::shared_ptr<torch::jit::Graph> graph = InlinedForward(module);
  torch::jit::DepthFirstGraphNodeIterator nodes(graph);
  while (const torch::jit::Node* node = nodes.next()) {
    if (FixedModeOf(*node) == true) {
      return Invalid("its ", node->kind().toUnqualString(), " is fixed in training mode, so it can't be evaluated.\n",
                     "Export it with torch.jit.script, with any dropout following self.training.");
    }
    if (node->kind() == c10::prim::SetAttr && !node->input(1)->type()->cast<c10::TensorType>()) {
      return Invalid("its forward changes `", node->s(c10::attr::name), "`, which no checkpoint would hold.\n",
                     "Make it a buffer, and change that in place.");
    }
  }
  return absl::OkStatus();
}

// Each replica has its own copy of a buffer's memory, so the module must go on using the tensor that it came with.
void CheckBuffersKept(const torch::jit::Module& module, const std::vector<NamedTensor>& buffers) {
  for (size_t i = 0; const at::Tensor& now : module.buffers()) {
    TORCH_CHECK(now.is_same(buffers[i].tensor), "the model's forward replaces its buffer ", buffers[i].name,
                ".\nChange it in place, with copy_ or add_.");
    ++i;
  }
}

}  // namespace

absl::Status CheckNotTracedInEvalMode(const std::filesystem::path& file) {
  const torch::jit::Module module = torch::jit::load(file.string(), at::kCPU);
  std::shared_ptr<torch::jit::Graph> graph = InlinedForward(module);
  torch::jit::DepthFirstGraphNodeIterator nodes(graph);
  while (const torch::jit::Node* node = nodes.next()) {
    if (module.is_training() || FixedModeOf(*node) != false) continue;
    return Invalid("can't train ", file.string(), ": it was traced in evaluation mode, which has frozen its ",
                   node->kind().toUnqualString(),
                   ".\nExport it with torch.jit.script. To freeze such layers on purpose, ",
                   "call eval() on them alone, and trace that.");
  }
  return absl::OkStatus();
}

absl::StatusOr<Model> LoadTorchScript(const std::filesystem::path& file, at::Device device) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(file));
  torch::jit::Module module;
  const absl::Status loaded = CatchTorchErrors([&] {
    std::istringstream stream(std::move(bytes));
    module = torch::jit::load(stream, device);
    return module.find_method("forward") ? absl::OkStatus() : Invalid("it has no `forward`.");
  });
  if (!loaded.ok()) {
    return Invalid(file.string(), " is not a TorchScript model: ", loaded.message(),
                   "\nExport one with torch.jit.script(model).save(FILE); torch.save writes another format.");
  }
  Model model;
  for (const auto& [name, tensor] : module.named_parameters()) model.parameters.push_back({name, tensor});
  for (const auto& [name, tensor] : module.named_buffers()) model.buffers.push_back({name, tensor});
  const absl::Status usable = CatchTorchErrors([&] {
    if (model.parameters.empty()) return Invalid("it has no parameters.\nExport it without torch.jit.freeze.");
    return CheckForward(module);
  });
  RETURN_IF_ERROR(Prefixed(usable, "can't train ", file.string(), ": "));
  model.forward = [module, buffers = model.buffers](const at::Tensor& images) mutable {
    // The optimizer rewrites a graph after its first calls, so the bits would depend on how many a process has made.
    const torch::jit::GraphOptimizerEnabledGuard plain(false);
    const c10::IValue output = module.forward({images});
    TORCH_CHECK(output.isTensor(), "it returns a ", output.tagKind(),
                ".\nWrap it in a module that returns only the scores.");
    CheckBuffersKept(module, buffers);
    return output.toTensor();
  };
  model.set_training = [module](bool training) mutable { module.train(training); };
  return model;
}

}  // namespace lockstep::models
