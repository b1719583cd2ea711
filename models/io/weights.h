#ifndef MODELS_IO_WEIGHTS_H_
#define MODELS_IO_WEIGHTS_H_

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lockstep/model.h"
#include "models/io/weight_files.h"

// Tensors to and from safetensors files.
namespace lockstep::models {

// The memory of a contiguous CPU tensor.
std::string_view BytesOf(const at::Tensor& tensor);

// Row-major copies on the CPU, or without `copy` the tensors themselves where they are that already. `stored` points
// into `tensors`.
struct StoredCopies {
  std::vector<at::Tensor> tensors;
  Safetensors stored;
};
StoredCopies ToStored(std::span<const NamedTensor> tensors, bool copy = false);

at::ScalarType TypeOf(const StoredTensor& stored);
at::Tensor ToTensor(const StoredTensor& stored);

// A weights file as PyTorch's `load_state_dict` takes it. It holds nothing but the tensors.
WeightStream ToWeightsFile(std::vector<NamedTensor> state);
std::string SerializeWeights(std::span<const NamedTensor> state);

absl::StatusOr<std::vector<NamedTensor>> ReadWeights(const std::filesystem::path& path);

enum class Head { kMustFit, kMayBeNew };

// Copies `weights` into the model, or lists what is missing, misshapen or left over and changes nothing. With
// kMayBeNew, a last layer for another number of classes is passed over. Returns the names passed over.
absl::StatusOr<std::vector<std::string>> LoadWeights(std::span<const NamedTensor> weights, const Model& model,
                                                     Head head);

}  // namespace lockstep::models

#endif  // MODELS_IO_WEIGHTS_H_
