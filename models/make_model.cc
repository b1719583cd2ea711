#include "models/make_model.h"

#include <ATen/CPUGeneratorImpl.h>

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "lockstep/registry.h"
#include "models/architectures.h"
#include "models/torch_errors.h"

namespace lockstep::models {
namespace {

const std::map<std::string, ModelFactory>& BuiltIn() {
  static const std::map<std::string, ModelFactory> factories = {
      {"mlp", MakeMlp},
      {"resnet18", std::bind_front(MakeResNet, 18)},
      {"resnet34", std::bind_front(MakeResNet, 34)},
      {"resnet50", std::bind_front(MakeResNet, 50)},
  };
  return factories;
}

std::map<std::string, ModelFactory>& Registered() {
  static std::map<std::string, ModelFactory> factories;
  return factories;
}

}  // namespace

void RegisterModel(const std::string& name, ModelFactory factory) { Registered()[name] = std::move(factory); }

// A registered name is taken as it is spelled, and a built-in one in any letter case.
bool IsBuiltInModel(const std::string& name) {
  return !Registered().contains(name) && BuiltIn().contains(absl::AsciiStrToLower(name));
}

bool IsModelFile(std::string_view name) {
  return name.find_first_of("./") != name.npos && !Registered().contains(std::string(name));
}

void UseChannelsFirst(Model& model) {
  if (!std::exchange(model.channels_last, false)) return;
  for (const auto& [name, parameter] : model.parameters) {
    // A 1x1 filter is contiguous in both layouts, and only a copy gives it the strides that say which.
    if (parameter.dim() == 4) parameter.set_data(parameter.detach().clone(at::MemoryFormat::Contiguous));
  }
}

absl::StatusOr<Model> MakeModel(const std::string& name, const ModelOptions& options, uint64_t seed,
                                at::Device device) {
  if (IsModelFile(name)) return LoadTorchScript(name, device);
  if (!IsBuiltInModel(name) && !Registered().contains(name)) {
    std::vector<std::string> names;
    for (const auto& [known, factory] : BuiltIn()) names.push_back(known);
    for (const auto& [known, factory] : Registered()) {
      if (!BuiltIn().contains(known)) names.push_back(known);
    }
    return Invalid("there is no model '", name, "'.", DidYouMean(name, names), "\nChoose one of ",
                   absl::StrJoin(names, ", "), ", or name a TorchScript FILE.pt.");
  }
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  generator.set_current_seed(seed);
  Model model;
  RETURN_IF_ERROR(CatchTorchErrors([&] {
    model = (IsBuiltInModel(name) ? BuiltIn().at(absl::AsciiStrToLower(name)) : Registered().at(name))(options);
    for (const auto& [tensor_name, tensor] : model.State()) {
      if (tensor.device() != device) tensor.set_data(tensor.detach().to(device));
    }
    return absl::OkStatus();
  }));
  return model;
}

}  // namespace lockstep::models
