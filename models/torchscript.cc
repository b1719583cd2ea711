#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "base/files.h"
#include "base/status.h"
#include "models/architectures.h"
#include "models/torch_errors.h"

namespace lockstep::models {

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
  model.forward = [module](const at::Tensor& images) mutable {
    // The optimizer rewrites a graph after its first calls, so the bits would depend on how many a process has made.
    const torch::jit::GraphOptimizerEnabledGuard plain(false);
    return module.forward({images}).toTensor();
  };
  model.set_training = [module](bool training) mutable { module.train(training); };
  return model;
}

}  // namespace lockstep::models
