#include "models/io/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "absl/strings/str_join.h"
#include "base/status.h"

namespace lockstep::models {
namespace {

using Json = nlohmann::json;
constexpr char kMetadataKey[] = "__metadata__";

absl::StatusOr<uint64_t> ElementSize(const std::string& dtype) {
  static const std::map<std::string, uint64_t> sizes = {{"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"I16", 2}, {"F16", 2},
                                                        {"BF16", 2}, {"I32", 4}, {"F32", 4}, {"I64", 8}, {"F64", 8}};
  const auto found = sizes.find(dtype);
  if (found == sizes.end()) return Invalid("holds the type ", dtype, ", which Lockstep can't read.");
  return found->second;
}

absl::StatusOr<StoredTensor> ParseTensor(const std::string& name, const Json& entry, std::string_view data) {
  StoredTensor tensor{.name = name, .dtype = entry.at("dtype")};
  ASSIGN_OR_RETURN(uint64_t size, ElementSize(tensor.dtype));
  const Json &shape = entry.at("shape"), &offsets = entry.at("data_offsets");
  const auto whole_numbers = [](const Json& list) {
    return list.is_array() && std::ranges::all_of(list, &Json::is_number_unsigned);
  };
  if (!whole_numbers(shape) || !whole_numbers(offsets))
    return Invalid("is damaged: ", name, " has no valid shape or place.");
  const uint64_t begin = offsets.at(0), end = offsets.at(1);
  if (end > data.size())
    return Invalid("is cut short: ", name, " ends at byte ", end, " of its data, which has ", data.size(), ".");
  bool overflow = false;
  for (const uint64_t extent : shape) {
    overflow |= extent > std::max<uint64_t>(INT32_MAX, data.size()) || __builtin_mul_overflow(size, extent, &size);
    tensor.shape.push_back(extent);
  }
  if (overflow || begin > end || size != end - begin)
    return Invalid("is damaged: the shape of ", name, " does not fit its bytes.");
  tensor.bytes = data.substr(begin, size);
  return tensor;
}

}  // namespace

absl::StatusOr<Safetensors> ParseSafetensors(std::string_view file) {
  uint64_t length = 0;
  if (file.empty()) return Invalid("is empty.");
  if (file.starts_with("PK") && file.find('{') != sizeof(length)) {
    return Invalid(
        "is a zip archive, as torch.save writes, not safetensors.\nConvert it with safetensors.torch.save_file.");
  }
  if (file.size() <= sizeof(length) || file[sizeof(length)] != '{') return Invalid("is not a safetensors file.");
  std::memcpy(&length, file.data(), sizeof(length));
  file.remove_prefix(sizeof(length));
  if (length > file.size())
    return Invalid("is cut short: its header promises ", length, " bytes, it holds ", file.size(), ".");
  Safetensors content;
  try {
    const Json header = Json::parse(file.substr(0, length));
    for (const auto& [name, entry] : header.items()) {
      if (name != kMetadataKey) {
        ASSIGN_OR_RETURN(content.tensors.emplace_back(), ParseTensor(name, entry, file.substr(length)));
      } else if (!entry.is_null()) {
        entry.get_to(content.metadata);
      }
    }
  } catch (const Json::exception& error) {
    return Invalid("has a damaged header: ", std::string_view(error.what()).substr(0, 200));
  }
  std::ranges::stable_sort(content.tensors, {},
                           [](const StoredTensor& t) { return std::pair(t.bytes.data(), t.bytes.size()); });
  for (size_t i = 1; i < content.tensors.size(); ++i) {
    const StoredTensor &before = content.tensors[i - 1], &after = content.tensors[i];
    if (before.bytes.end() > after.bytes.begin())
      return Invalid("is damaged: ", before.name, " and ", after.name, " overlap.");
  }
  return content;
}

size_t SizeOf(const StoredTensor& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), ElementSize(tensor.dtype).value(),
                         std::multiplies());
}

std::string HeaderOf(const Safetensors& content) {
  Json entries = {{kMetadataKey, content.metadata}};
  uint64_t offset = 0;
  for (const StoredTensor& tensor : content.tensors) {
    entries[tensor.name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + SizeOf(tensor)}}};
    offset += SizeOf(tensor);
  }
  std::string text = entries.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

std::vector<std::string_view> PiecesOf(const Safetensors& content, std::string& header) {
  header = HeaderOf(content);
  std::vector<std::string_view> pieces = {header};
  for (const StoredTensor& tensor : content.tensors) pieces.push_back(tensor.bytes);
  return pieces;
}

std::string Serialize(const Safetensors& content) {
  std::string header;
  return absl::StrJoin(PiecesOf(content, header), "");
}

}  // namespace lockstep::models
