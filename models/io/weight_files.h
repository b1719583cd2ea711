#ifndef MODELS_IO_WEIGHT_FILES_H_
#define MODELS_IO_WEIGHT_FILES_H_

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/blob.h"
#include "models/io/safetensors.h"

// Weights on disk. Large ones are laid out as Hugging Face's from_pretrained takes them: in place of model.safetensors,
// there are model-00001-of-00003.safetensors and so on, and model.safetensors.index.json names each tensor's file.
// Their digest is always the SHA-256 that a single file would have.
namespace lockstep::models {

inline constexpr size_t kMostBytesInAFile = 2'000'000'000;

// Weights that are read one tensor at a time, as all of them may not fit in memory.
struct WeightStream {
  Safetensors outline;  // Its tensors need have no bytes.
  std::function<Blob(size_t index)> read;
};

std::string DigestOf(const WeightStream& weights);

// Returns the digest.
absl::StatusOr<std::string> WriteWeightFiles(const std::filesystem::path& path, const WeightStream& weights,
                                             size_t most_bytes = kMostBytesInAFile);
absl::StatusOr<WeightStream> OpenWeightFiles(const std::filesystem::path& path);
absl::StatusOr<std::string> DigestOfWeightFiles(const std::filesystem::path& path);

}  // namespace lockstep::models

#endif  // MODELS_IO_WEIGHT_FILES_H_
