#ifndef MODELS_IO_SAFETENSORS_H_
#define MODELS_IO_SAFETENSORS_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

// The safetensors format: the length of a JSON header in 8 bytes, the header, then the tensors' bytes.
namespace lockstep::models {

struct StoredTensor {
  std::string name;
  std::string dtype;  // Such as "F32".
  std::vector<int64_t> shape;
  std::string_view bytes;  // Row-major, not owned, and perhaps not aligned.
};

// By its shape and type, as its bytes may be elsewhere.
size_t SizeOf(const StoredTensor& tensor);

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  std::vector<StoredTensor> tensors;  // In the order of their bytes.
  Metadata metadata;
};

// The result points into `file`. An error completes the sentence "FILE ...".
absl::StatusOr<Safetensors> ParseSafetensors(std::string_view file);

std::string Serialize(const Safetensors& content);
// The same bytes in pieces, which copies no tensor. They point into `header`, and to where `content` does.
std::vector<std::string_view> PiecesOf(const Safetensors& content, std::string& header);
// What comes before the tensors' bytes, which it does not look at.
std::string HeaderOf(const Safetensors& content);

}  // namespace lockstep::models

#endif  // MODELS_IO_SAFETENSORS_H_
