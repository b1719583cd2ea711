#ifndef MODELS_MAKE_MODEL_H_
#define MODELS_MAKE_MODEL_H_

#include <string>

#include "absl/status/statusor.h"
#include "lockstep/model.h"

namespace lockstep::models {

// A built-in or registered model, or the TorchScript file that `name` is the path of, on `device`. Its initial
// weights are those that PyTorch draws after torch.manual_seed(seed).
absl::StatusOr<Model> MakeModel(const std::string& name, const ModelOptions& options, uint64_t seed, at::Device device);

// Puts the filters of a model that takes channels-last images into the default layout, and has it take that.
void UseChannelsFirst(Model& model);

// Whether `name` is one of Lockstep's own, all of which use every parameter in every step.
bool IsBuiltInModel(const std::string& name);

bool IsModelFile(std::string_view name);

}  // namespace lockstep::models

#endif  // MODELS_MAKE_MODEL_H_
