#include "models/portability.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>

#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lockstep/kernels.h"

namespace lockstep::models {
namespace {

// These move values, compare them, or round each result once.
constexpr std::string_view kExact =
    "_reshape_alias _to_copy _unsafe_view alias as_strided cat clamp_min clone contiguous copy detach dropout empty "
    "empty_like empty_strided expand fill flatten ge mul narrow neg "
    "new_empty_strided new_zeros ones ones_like permute relu reshape resize result_type select select_backward slice "
    "slice_backward squeeze t threshold_backward to transpose unsqueeze view zero zeros zeros_like";

thread_local std::string first_unportable;

bool IsExact(const at::RecordFunction& call) {
  static const std::set<std::string_view> exact = absl::StrSplit(kExact, ' ');
  const std::string_view name = absl::StripSuffix(absl::StripPrefix(call.name(), "aten::"), "_");
  // With a factor, some vector widths fuse the product into the sum.
  if (name == "add" || name == "sub") return call.inputs()[2].toScalar().equal(1);
  return exact.contains(name);
}

std::unique_ptr<at::ObserverContext> Note(const at::RecordFunction& call) {
  if (first_unportable.empty() && call.operator_name() && !IsExact(call)) first_unportable = call.name();
  return nullptr;
}

}  // namespace

std::string FirstUnportableOperation(absl::FunctionRef<Model()> build, const ModelOptions& options) {
  first_unportable.clear();
  const at::CallbackHandle watch = at::addThreadLocalCallback(
      at::RecordFunctionCallback(Note).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  const absl::Cleanup stop_watching = [watch] { at::removeCallback(watch); };
  const Model model = build();
  at::Tensor images = at::zeros({2, options.height, options.width, options.channels}).permute({0, 3, 1, 2});
  if (!model.channels_last) images = images.contiguous();
  for (const bool training : {false, true}) {
    if (!first_unportable.empty()) break;
    const at::AutoGradMode gradients(training);
    model.set_training(training);
    const at::Tensor loss = CrossEntropy(model.forward(images), at::zeros({2}, at::kLong));
    if (loss.requires_grad()) loss.backward();
  }
  return first_unportable;
}

}  // namespace lockstep::models
