#include "models/io/weights.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "models/sharded.h"

namespace lockstep::models {
namespace {

using DtypeName = std::pair<at::ScalarType, std::string_view>;
constexpr DtypeName kDtypes[] = {{at::kBool, "BOOL"}, {at::kByte, "U8"},   {at::kChar, "I8"},       {at::kShort, "I16"},
                                 {at::kInt, "I32"},   {at::kLong, "I64"},  {at::kBFloat16, "BF16"}, {at::kHalf, "F16"},
                                 {at::kFloat, "F32"}, {at::kDouble, "F64"}};

std::string ShapeText(const at::Tensor& tensor) { return absl::StrCat("[", absl::StrJoin(tensor.sizes(), ", "), "]"); }

std::string_view LayerOf(std::string_view name) { return name.substr(0, name.rfind('.') + 1); }

// torch.compile wraps a module, which may be any within the model, in one that calls it _orig_mod.
std::string Uncompiled(std::string_view name) { return absl::StrReplaceAll(name, {{"_orig_mod.", ""}}); }

std::string Listed(std::string_view heading, std::span<const std::string> items) {
  constexpr size_t kMost = 12;
  if (items.empty()) return "";
  return absl::StrCat("\n", heading, ": ", absl::StrJoin(items.first(std::min(items.size(), kMost)), ", "),
                      items.size() > kMost ? absl::StrCat(", and ", items.size() - kMost, " more") : "");
}

// Widest type first, which keeps every tensor aligned for readers that map the file.
std::vector<NamedTensor> InFileOrder(std::vector<NamedTensor> tensors) {
  std::ranges::stable_sort(tensors, std::greater(), [](const NamedTensor& one) { return one.tensor.element_size(); });
  return tensors;
}

StoredTensor OutlineOf(const NamedTensor& named) {
  const auto& [name, tensor] = named;
  const auto* dtype = std::ranges::find(kDtypes, tensor.scalar_type(), &DtypeName::first);
  TORCH_CHECK(dtype != std::end(kDtypes), name, " has the type ", tensor.scalar_type(), ", which can't be saved.");
  return {name, std::string(dtype->second), tensor.sizes().vec()};
}

at::Tensor OnHost(const at::Tensor& tensor, bool copy) {
  if (!copy && !IsSharded(tensor)) return tensor.detach().cpu().contiguous();
  return at::empty(tensor.sizes(), tensor.scalar_type()).copy_(tensor.detach());
}

}  // namespace

at::ScalarType TypeOf(const StoredTensor& stored) {
  return std::ranges::find(kDtypes, stored.dtype, &DtypeName::second)->first;
}

std::string_view BytesOf(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

StoredCopies ToStored(std::span<const NamedTensor> tensors, bool copy) {
  StoredCopies copies;
  for (const NamedTensor& named : InFileOrder({tensors.begin(), tensors.end()}))
    copies.stored.tensors.emplace_back(OutlineOf(named)).bytes =
        BytesOf(copies.tensors.emplace_back(OnHost(named.tensor, copy)));
  return copies;
}

at::Tensor ToTensor(const StoredTensor& stored) {
  at::Tensor tensor = at::empty(stored.shape, TypeOf(stored));
  std::ranges::copy(stored.bytes, static_cast<char*>(tensor.data_ptr()));
  return tensor;
}

WeightStream ToWeightsFile(std::vector<NamedTensor> state) {
  state = InFileOrder(std::move(state));
  Safetensors outline{.metadata = {{"format", "pt"}}};
  for (const NamedTensor& named : state) outline.tensors.push_back(OutlineOf(named));
  return {std::move(outline), [state = std::move(state)](size_t index) {
            const auto values = std::make_shared<at::Tensor>(OnHost(state[index].tensor, /*copy=*/false));
            return Blob{.bytes = BytesOf(*values), .owner = values};
          }};
}

std::string SerializeWeights(std::span<const NamedTensor> state) {
  StoredCopies copies = ToStored(state);
  copies.stored.metadata = {{"format", "pt"}};
  return Serialize(copies.stored);
}

absl::StatusOr<std::vector<NamedTensor>> ReadWeights(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const WeightStream files, OpenWeightFiles(path));
  std::vector<NamedTensor> weights;
  for (const StoredTensor& stored : files.outline.tensors) weights.push_back({stored.name, ToTensor(stored)});
  return weights;
}

absl::StatusOr<std::vector<std::string>> LoadWeights(std::span<const NamedTensor> weights, const Model& model,
                                                     Head head) {
  std::map<std::string, at::Tensor> unused;
  // Saved through PyTorch's DDP wrapper, every name starts with "module.".
  const auto wrapped = [](const NamedTensor& weight) { return Uncompiled(weight.name).starts_with("module."); };
  const bool unwrap = std::ranges::all_of(weights, wrapped) && !std::ranges::all_of(model.parameters, wrapped);
  for (const auto& [name, tensor] : weights) {
    if (unused.emplace(Uncompiled(name).substr(unwrap ? 7 : 0), tensor).second) continue;
    return Invalid("has ", Uncompiled(name), " twice, with and without torch.compile's prefix.");
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  std::vector<std::string> missing, misshapen, new_head, left_over;
  for (const auto& [name, tensor] : model.State()) {
    const auto found = unused.extract(Uncompiled(name));
    if (found.empty()) {
      if (!name.ends_with("num_batches_tracked")) missing.push_back(name);  // Older files lack this counter.
    } else if (const at::Tensor& given = found.mapped(); given.sizes() == tensor.sizes()) {
      copies.emplace_back(tensor, given);
    } else if (head == Head::kMayBeNew && LayerOf(name) == LayerOf(model.parameters.back().name) && given.dim() > 0 &&
               given.dim() == tensor.dim() && given.sizes().slice(1) == tensor.sizes().slice(1)) {
      new_head.push_back(name);
    } else {
      misshapen.push_back(absl::StrCat(name, " is ", ShapeText(given), " for ", ShapeText(tensor)));
    }
  }
  for (const auto& [name, tensor] : unused) left_over.push_back(name);
  if (!missing.empty() || !misshapen.empty() || !left_over.empty()) {
    return Invalid("does not fit the model.", Listed("Missing", missing), Listed("Misshapen", misshapen),
                   Listed("Not in the model", left_over));
  }
  const at::NoGradGuard no_grad;
  for (const auto& [to, from] : copies) to.copy_(from);
  return new_head;
}

}  // namespace lockstep::models
