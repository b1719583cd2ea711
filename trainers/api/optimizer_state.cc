#include "trainers/api/optimizer_state.h"

#include <c10/util/Type.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>

#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "models/io/weights.h"
#include "trainers/checkpoint/reader.h"

namespace lockstep::trainers {
namespace {

torch::serialize::InputArchive Saved(absl::FunctionRef<void(torch::serialize::OutputArchive&)> save) {
  torch::serialize::OutputArchive archive;
  save(archive);
  return Reopened(archive);
}

// An archive is the only way to the tensors in a state of any kind.
void MoveTo(at::Device device, torch::optim::OptimizerParamState& state) {
  torch::serialize::InputArchive archive =
      Saved([&state](torch::serialize::OutputArchive& out) { state.serialize(out); });
  ArchiveParts parts = TakeApart(archive);
  for (auto& [name, tensor] : parts.tensors) tensor = tensor.to(device);
  archive = PutTogether(parts);
  state.serialize(archive);
}

void MoveToParameters(torch::optim::Optimizer& optimizer) {
  for (const at::Tensor& parameter : ParametersOf(optimizer)) {
    const auto found = optimizer.state().find(parameter.unsafeGetTensorImpl());
    if (found != optimizer.state().end() && !parameter.is_cpu()) MoveTo(parameter.device(), *found->second);
  }
}

std::string KindOf(const torch::optim::Optimizer& optimizer) { return c10::demangle(typeid(optimizer).name()); }

// A run goes on only if these texts are as stored, so they must not change with LibTorch's way of printing.
std::string TextOf(const c10::IValue& value) {
  if (value.isDouble()) return ExactText(value.toDouble());
  if (value.isBool()) return value.toBool() ? "true" : "false";
  if (!value.isTuple()) return c10::str(value);
  std::vector<std::string> elements;
  for (const c10::IValue& element : value.toTupleRef().elements()) elements.push_back(TextOf(element));
  return absl::StrJoin(elements, ", ");
}

std::map<std::string, std::string> OptionsOf(const torch::optim::OptimizerParamGroup& group) try {
  torch::serialize::InputArchive archive =
      Saved([&group](torch::serialize::OutputArchive& out) { group.options().serialize(out); });
  std::map<std::string, std::string> options;
  for (const std::string& key : archive.keys()) {
    c10::IValue value;
    if (archive.try_read(key, value)) options[key] = TextOf(value);
  }
  return options;
} catch (const c10::Error&) {
  return {};  // The base class throws, for options that have no `serialize`.
}

}  // namespace

ArchiveParts SaveOptimizer(const torch::optim::Optimizer& optimizer) {
  for (const auto& [parameter, state] : optimizer.state()) {
    // LBFGS can't save its scratch list until the history is full, and makes a new one when it has none.
    if (auto* lbfgs = dynamic_cast<torch::optim::LBFGSParamState*>(state.get())) lbfgs->al(std::nullopt);
  }
  torch::serialize::InputArchive archive =
      Saved([&optimizer](torch::serialize::OutputArchive& out) { optimizer.save(out); });
  return archive.keys().empty() ? ArchiveParts() : TakeApart(archive);
}

bool IsWholeArchive(const std::string& outline) { return !outline.starts_with('{'); }

std::vector<at::Tensor> ParametersOf(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups())
    parameters.insert(parameters.end(), group.params().begin(), group.params().end());
  return parameters;
}

bool UpdatesEachParameterAlone(const torch::optim::Optimizer& optimizer) {
  return KindOf(optimizer).starts_with("torch::optim::") && typeid(optimizer) != typeid(torch::optim::LBFGS);
}

bool DropState(torch::optim::Optimizer& optimizer, const Owns& owns) {
  const size_t before = optimizer.state().size();
  for (const at::Tensor& parameter : ParametersOf(optimizer)) {
    if (owns && !owns(parameter)) optimizer.state().erase(parameter.unsafeGetTensorImpl());
  }
  return optimizer.state().size() < before;
}

void LoadOptimizer(const ArchiveParts& state, torch::optim::Optimizer& optimizer, const Owns& owns) {
  torch::serialize::InputArchive archive =
      IsWholeArchive(state.outline) ? OpenPlainArchive(state.outline) : PutTogether(state);
  optimizer.load(archive);
  DropState(optimizer, owns);
  MoveToParameters(optimizer);
}

absl::Status BroadcastOptimizer(torch::optim::Optimizer& optimizer, comm::Job& job) {
  ArchiveParts state = job.rank() == 0 ? SaveOptimizer(optimizer) : ArchiveParts();
  ASSIGN_OR_RETURN(state.outline, job.BroadcastState(state.outline));
  const models::StoredCopies copies = models::ToStored(state.tensors);
  std::optional<Checkpoint> own;
  if (job.rank() == 0 && !state.outline.empty()) own = {.tensors = copies.stored.tensors};
  ASSIGN_OR_RETURN(const std::optional<CheckpointReader> reader, CheckpointReader::Share(std::move(own), job));
  if (job.rank() != 0) state.tensors = EmptyTensorsOf(state.outline);
  if (!reader) return absl::OkStatus();
  RETURN_IF_ERROR(reader->Fill("", job.rank() == 0 ? std::span<models::NamedTensor>() : state.tensors));
  job.rank() == 0 ? MoveToParameters(optimizer) : LoadOptimizer(state, optimizer);
  return absl::OkStatus();
}

std::map<std::string, std::string> DescribeOptimizer(const std::string& name,
                                                     const torch::optim::Optimizer& optimizer) {
  std::map<std::string, std::string> facts = {{name, KindOf(optimizer)}};
  for (int index = 0; const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    const std::string prefix = index == 0 ? name + "." : absl::StrCat(name, ".group", index, ".");
    for (const auto& [key, text] : OptionsOf(group)) facts[prefix + key] = text;
    ++index;
  }
  return facts;
}

absl::Status CheckParametersAreOf(const models::Model& model, const std::string& name,
                                  const torch::optim::Optimizer& optimizer) {
  std::set<const void*> known;
  for (const models::NamedTensor& parameter : model.parameters) known.insert(parameter.tensor.unsafeGetTensorImpl());
  for (const at::Tensor& parameter : ParametersOf(optimizer)) {
    if (known.contains(parameter.unsafeGetTensorImpl())) continue;
    return Invalid("'", name, "' updates a tensor of shape [", absl::StrJoin(parameter.sizes(), ", "),
                   "] that is no parameter of the module.\nRegister it there before you make the Run.");
  }
  return absl::OkStatus();
}

double LearningRateOf(const torch::optim::Optimizer& optimizer) try {
  return optimizer.param_groups().empty() ? 0 : optimizer.param_groups()[0].options().get_lr();
} catch (const c10::Error&) {
  return 0;
}

}  // namespace lockstep::trainers
