// Writes a built-in model's outputs, for comparison with PyTorch's.
//   logits MODEL WEIGHTS.safetensors IMAGES.safetensors LOGITS.safetensors

#include <ATen/core/grad_mode.h>

#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "models/io/weights.h"
#include "models/make_model.h"

namespace lockstep::models {
namespace {

absl::Status WriteLogits(std::span<char*> argv) {
  if (argv.size() != 5) return Invalid("logits takes a model's name and three files.");
  ASSIGN_OR_RETURN(const std::vector<NamedTensor> weights, ReadWeights(argv[2]));
  ASSIGN_OR_RETURN(const std::vector<NamedTensor> inputs, ReadWeights(argv[3]));
  const at::Tensor images = inputs.at(0).tensor.contiguous(at::MemoryFormat::ChannelsLast);
  const ModelOptions options{.channels = 3, .height = images.size(2), .width = images.size(3), .classes = 1000};
  ASSIGN_OR_RETURN(const Model model, MakeModel(argv[1], options, /*seed=*/0, at::kCPU));
  RETURN_IF_ERROR(LoadWeights(weights, model, Head::kMustFit).status());
  model.set_training(false);
  const at::NoGradGuard no_grad;
  const NamedTensor logits[] = {{"logits", model.forward(images)}};
  return WriteFileAtomically(argv[4], SerializeWeights(logits));
}

}  // namespace
}  // namespace lockstep::models

int main(int argc, char** argv) {
  const absl::Status status = lockstep::models::WriteLogits({argv, argv + argc});
  if (!status.ok()) lockstep::PrintError(status.message());
  return status.ok() ? 0 : 1;
}
