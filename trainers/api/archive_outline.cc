#include "trainers/api/archive_outline.h"

#include <ATen/ops/empty.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/serialize/archive.h>

#include <bit>
#include <nlohmann/json.hpp>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace lockstep::trainers {
namespace {

using Json = nlohmann::ordered_json;
using torch::serialize::InputArchive;
using torch::serialize::OutputArchive;

// The only public way from one kind of archive to the other leads through a file. An explicit instantiation may name a
// private member.
torch::jit::Module& ModuleOf(InputArchive& archive);
torch::jit::Module& ModuleOf(OutputArchive& archive);
template <typename Archive, torch::jit::Module Archive::* Member>
struct Access {
  friend torch::jit::Module& ModuleOf(Archive& archive) { return archive.*Member; }
};
template struct Access<InputArchive, &InputArchive::module_>;
template struct Access<OutputArchive, &OutputArchive::module_>;

constexpr int kDeepest = 64;

struct Encoder {
  // A value is a pair of its kind and its content, unless JSON has that kind.
  Json Encode(const c10::IValue& value) {
    if (value.isNone()) return nullptr;
    if (value.isBool()) return value.toBool();
    if (value.isInt()) return value.toInt();
    if (value.isString()) return value.toStringRef();
    if (value.isDouble()) return Json::array({"double's bits", std::bit_cast<int64_t>(value.toDouble())});
    if (value.isTensor()) return Json::array({"tensor", Add(value.toTensor())});
    if (value.isTuple()) return Json::array({"tuple", EncodeAll(value.toTupleRef().elements())});
    if (value.isList()) return Json::array({value.type()->annotation_str(), EncodeAll(value.toListRef())});
    TORCH_CHECK(value.isModule(), "its state holds a ", value.tagKind(), ", which a checkpoint can't.");
    Json entries = Json::object();
    for (const auto& [key, entry] : value.toModule().named_attributes(/*recurse=*/false)) entries[key] = Encode(entry);
    return Json::array({"archive", entries});
  }

  Json EncodeAll(c10::ArrayRef<c10::IValue> values) {
    Json all = Json::array();
    for (const c10::IValue& value : values) all.push_back(Encode(value));
    return all;
  }

  Json Add(const at::Tensor& tensor) {
    if (!tensor.defined()) return nullptr;
    tensors.push_back({absl::StrCat(tensors.size()), tensor});
    layouts.push_back(Json::array({static_cast<int>(tensor.scalar_type()), tensor.sizes().vec(),
                                   static_cast<int>(tensor.suggest_memory_format())}));
    return tensors.size() - 1;
  }

  std::vector<models::NamedTensor> tensors;
  Json layouts = Json::array();
};

c10::IValue Decode(const Json& json, const std::vector<models::NamedTensor>& tensors, int depth) {
  TORCH_CHECK(depth < kDeepest, "its state is nested more than ", kDeepest, " deep.");
  if (json.is_null()) return {};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_string()) return json.get<std::string>();
  const std::string kind = json.at(0);
  const Json& content = json.at(1);
  if (kind == "double's bits") return std::bit_cast<double>(content.get<int64_t>());
  if (kind == "tensor") return content.is_null() ? at::Tensor() : tensors.at(content.get<size_t>()).tensor;
  if (kind == "archive") {
    OutputArchive archive;
    for (const auto& [key, entry] : content.items()) archive.write(key, Decode(entry, tensors, depth + 1));
    return ModuleOf(archive)._ivalue();
  }
  std::vector<c10::IValue> elements;
  for (const Json& element : content) elements.push_back(Decode(element, tensors, depth + 1));
  if (kind == "tuple") return c10::ivalue::Tuple::create(std::move(elements));
  const std::map<std::string, c10::TypePtr> element_types = {{"List[Tensor]", c10::TensorType::get()},
                                                             {"List[float]", c10::FloatType::get()},
                                                             {"List[int]", c10::IntType::get()},
                                                             {"List[bool]", c10::BoolType::get()},
                                                             {"List[str]", c10::StringType::get()}};
  TORCH_CHECK(element_types.contains(kind), "its state holds a ", kind, ", which a checkpoint can't.");
  c10::impl::GenericList list(element_types.at(kind));
  for (const c10::IValue& element : elements) list.push_back(element);
  return list;
}

// An archive of values declares classes with attributes alone.
bool MayRunCode(const std::string& name, std::string_view content) {
  if (absl::EqualsIgnoreCase(name, "model.json") || absl::StrContains(content, "torch.classes")) return true;
  if (!absl::EndsWithIgnoreCase(name, ".py")) return false;
  for (size_t at = content.find("def"); at != content.npos; at = content.find("def", at + 1)) {
    const std::string_view next = content.substr(at + 3, 1);
    if (next.empty() || (!absl::ascii_isalnum(next[0]) && next != "_")) return true;
  }
  return false;
}

}  // namespace

InputArchive Reopened(OutputArchive& archive) {
  InputArchive reopened;
  ModuleOf(reopened) = ModuleOf(archive);
  return reopened;
}

ArchiveParts TakeApart(InputArchive& archive) {
  Encoder encoder;
  const Json values = encoder.Encode(ModuleOf(archive)._ivalue());
  return {Json{{"values", values}, {"tensors", encoder.layouts}}.dump(), std::move(encoder.tensors)};
}

std::vector<models::NamedTensor> EmptyTensorsOf(const std::string& outline) {
  std::vector<models::NamedTensor> tensors;
  const Json json = Json::parse(outline);
  for (const Json& layout : json.at("tensors")) {
    const int type = layout.at(0), format = layout.at(2);
    TORCH_CHECK(type >= 0 && type <= static_cast<int>(at::kBFloat16), "its state holds an unknown type.");
    tensors.push_back({absl::StrCat(tensors.size()),
                       at::empty(layout.at(1).get<std::vector<int64_t>>(), static_cast<at::ScalarType>(type),
                                 static_cast<at::MemoryFormat>(format))});
  }
  return tensors;
}

InputArchive PutTogether(const ArchiveParts& parts) {
  InputArchive archive;
  ModuleOf(archive) = Decode(Json::parse(parts.outline).at("values"), parts.tensors, 0).toModule();
  return archive;
}

InputArchive OpenPlainArchive(const std::string& bytes) {
  TORCH_CHECK(bytes.starts_with("PK") && bytes.compare(4, 4, "PTMF") != 0, "it is of another type.");
  std::istringstream stream(bytes);
  caffe2::serialize::PyTorchStreamReader zip(&stream);
  for (const std::string& name : zip.getAllRecords()) {
    if (name.starts_with("data/") && !absl::StrContains(name, '.')) continue;  // A tensor's values.
    const auto [content, size] = zip.getRecord(name);
    TORCH_CHECK(!MayRunCode(name, {static_cast<const char*>(content.get()), size}),
                "it holds code, which no optimizer's state needs.");
  }
  InputArchive archive;
  archive.load_from(bytes.data(), bytes.size(), at::kCPU);
  return archive;
}

}  // namespace lockstep::trainers
