#include "models/make_model.h"

#include <ATen/CPUGeneratorImpl.h>

#include <map>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "models/architectures.h"
#include "models/registry.h"
#include "models/torch_errors.h"

namespace lockstep::models {
namespace {

std::map<std::string, ModelFactory>& Factories() {
  static std::map<std::string, ModelFactory> factories = {
      {"mlp", MakeMlp},
      {"resnet18", std::bind_front(MakeResNet, 18)},
      {"resnet34", std::bind_front(MakeResNet, 34)},
      {"resnet50", std::bind_front(MakeResNet, 50)},
  };
  return factories;
}

}  // namespace

void RegisterModel(const std::string& name, ModelFactory factory) { Factories()[name] = std::move(factory); }

bool IsModelFile(std::string_view name) {
  return name.find_first_of("./") != name.npos && !Factories().contains(std::string(name));
}

absl::StatusOr<Model> MakeModel(const std::string& name, const ModelOptions& options, uint64_t seed,
                                at::Device device) {
  if (IsModelFile(name)) return LoadTorchScript(name, device);
  if (!Factories().contains(name)) {
    std::vector<std::string> names;
    for (const auto& [known, factory] : Factories()) names.push_back(known);
    return Invalid("there is no model '", name, "'.", DidYouMean(name, names), "\nChoose one of ",
                   absl::StrJoin(names, ", "), ", or name a TorchScript FILE.pt.");
  }
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  generator.set_current_seed(seed);
  Model model;
  RETURN_IF_ERROR(CatchTorchErrors([&] {
    model = Factories()[name](options);
    for (const auto& [tensor_name, tensor] : model.State()) {
      if (tensor.device() != device) tensor.set_data(tensor.detach().to(device));
    }
    return absl::OkStatus();
  }));
  return model;
}

}  // namespace lockstep::models
