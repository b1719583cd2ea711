#ifndef MODELS_ARCHITECTURES_H_
#define MODELS_ARCHITECTURES_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "lockstep/model.h"

// Weights are drawn from LibTorch's default generator, as PyTorch draws them.
namespace lockstep::models {

// nn.Sequential(Flatten(), Linear(pixels, hidden), ReLU(), Linear(hidden, classes))
Model MakeMlp(const ModelOptions& options);

// torchvision's ResNet of `depth` 18, 34 or 50.
Model MakeResNet(int depth, const ModelOptions& options);

// Runs the code in the file.
absl::StatusOr<Model> LoadTorchScript(const std::filesystem::path& file, at::Device device);

// For a new run of a file that LoadTorchScript has taken. It may throw.
absl::Status CheckNotTracedInEvalMode(const std::filesystem::path& file);

}  // namespace lockstep::models

#endif  // MODELS_ARCHITECTURES_H_
