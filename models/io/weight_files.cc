#include "models/io/weight_files.h"

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"

namespace lockstep::models {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

fs::path IndexOf(const fs::path& path) { return path.string() + ".index.json"; }

bool IsSplit(const fs::path& path) {
  std::error_code ignored;
  return !fs::exists(path, ignored) && fs::exists(IndexOf(path), ignored);
}

absl::StatusOr<std::vector<Blob>> ReadFiles(const fs::path& path) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(IsSplit(path) ? IndexOf(path) : path));
  if (!IsSplit(path)) return std::vector{OwnedBlob(path, std::move(text))};
  std::set<std::string> names;
  try {
    const Json index = Json::parse(text);
    for (const Json& name : index.at("weight_map")) names.insert(name.get<std::string>());
  } catch (const Json::exception& error) {
    return Invalid(IndexOf(path).string(), " is damaged: ", std::string_view(error.what()).substr(0, 200));
  }
  std::vector<Blob> files;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(files.emplace_back(), MapFile(path.parent_path() / fs::path(name).filename()));
  }
  return files;
}

}  // namespace

std::string DigestOf(const WeightStream& weights) {
  Sha256 digest;
  digest.Add(HeaderOf(weights.outline));
  for (size_t index = 0; index < weights.outline.tensors.size(); ++index) digest.Add(weights.read(index).bytes);
  return digest.Finish();
}

absl::StatusOr<std::string> WriteWeightFiles(const fs::path& path, const WeightStream& weights, size_t most_bytes) {
  std::vector<Safetensors> files(1, {.metadata = weights.outline.metadata});
  size_t total = 0, filled = 0;
  for (const StoredTensor& tensor : weights.outline.tensors) {
    if (filled > 0 && filled + SizeOf(tensor) > most_bytes)
      files.push_back({.metadata = files[0].metadata}), filled = 0;
    files.back().tensors.push_back(tensor);
    filled += SizeOf(tensor), total += SizeOf(tensor);
  }
  Sha256 digest;
  digest.Add(HeaderOf(weights.outline));
  Json index = {{"metadata", {{"total_size", total}}}};
  size_t next = 0;
  for (size_t number = 0; const Safetensors& file : files) {
    const std::string name =
        absl::StrFormat("%s-%05d-of-%05d.safetensors", path.stem().string(), ++number, files.size());
    RETURN_IF_ERROR(WriteFileAtomically(files.size() == 1 ? path : path.parent_path() / name, [&](Append append) {
      RETURN_IF_ERROR(append(HeaderOf(file)));
      for (const StoredTensor& tensor : file.tensors) {
        const Blob values = weights.read(next++);
        digest.Add(values.bytes);
        RETURN_IF_ERROR(append(values.bytes));
        index["weight_map"][tensor.name] = name;
      }
      return absl::OkStatus();
    }));
  }
  if (files.size() == 1) return digest.Finish();
  RETURN_IF_ERROR(WriteFileAtomically(IndexOf(path), index.dump(2) + "\n"));
  std::error_code ignored;
  fs::remove(path, ignored);  // Earlier weights in one file would hide these.
  return digest.Finish();
}

absl::StatusOr<WeightStream> OpenWeightFiles(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::vector<Blob> files, ReadFiles(path));
  Safetensors outline;
  std::vector<Blob> tensors;
  for (const Blob& file : files) {
    const absl::StatusOr<Safetensors> content = ParseSafetensors(file.bytes);
    RETURN_IF_ERROR(Prefixed(content.status(), file.name, " "));
    outline.metadata = content->metadata;
    for (const StoredTensor& tensor : content->tensors) {
      outline.tensors.push_back(tensor);
      tensors.emplace_back(file).bytes = tensor.bytes;
    }
  }
  return WeightStream{std::move(outline), [tensors](size_t index) { return tensors[index]; }};
}

absl::StatusOr<std::string> DigestOfWeightFiles(const fs::path& path) {
  if (IsSplit(path)) {
    ASSIGN_OR_RETURN(const WeightStream weights, OpenWeightFiles(path));
    return DigestOf(weights);
  }
  ASSIGN_OR_RETURN(const Blob file, MapFile(path));
  return Sha256Of(file.bytes);
}

}  // namespace lockstep::models
