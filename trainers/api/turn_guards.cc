#include "trainers/api/turn_guards.h"

#include <ATen/record_function.h>

#include <mutex>

#include "base/status.h"

namespace lockstep::trainers {
namespace {

constexpr char kNoGradientYet[] =
    "a gradient was used inside the loop over a step's replicas, which has not reached its end, so there is no mean "
    "yet.\nClip, read or apply "
    "the gradients after that loop, and call the optimizer's step() there.";

// LibTorch's callbacks are plain functions.
std::mutex seen_mutex;
std::string seen_collective;

std::unique_ptr<at::ObserverContext> NoteIfCollective(const at::RecordFunction& call) {
  const std::string_view name = call.name();
  if (name.starts_with("c10d::") || name.starts_with("_c10d_functional::")) {
    const std::lock_guard lock(seen_mutex);
    if (seen_collective.empty()) seen_collective = name;
  }
  return nullptr;
}

}  // namespace

GradientTrap::GradientTrap(const models::Model& model) : model_(model) {
  for (const auto& [name, parameter] : model.parameters) {
    // Its shape is the parameter's, for code that only describes tensors, as torch.compile does.
    c10::Storage storage(c10::Storage::use_byte_size_t(), parameter.nbytes(), at::DataPtr(nullptr, parameter.device()));
    const at::Tensor& trap = traps_.emplace_back(at::detail::make_tensor<c10::TensorImpl>(
        c10::Storage(storage), c10::DispatchKeySet(parameter.options().computeDispatchKey()), parameter.dtype()));
    trap.unsafeGetTensorImpl()->set_sizes_contiguous(parameter.sizes());
    storage.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(kNoGradientYet);
  }
}

void GradientTrap::Set() const {
  for (size_t i = 0; i < traps_.size(); ++i) {
    if (const at::Tensor& parameter = model_.parameters[i].tensor; parameter.requires_grad())
      parameter.mutable_grad() = traps_[i];
  }
}

void GradientTrap::Clear() const {
  for (const auto& [name, parameter] : model_.parameters) {
    if (parameter.grad().defined()) parameter.mutable_grad().reset();
  }
}

absl::Status GradientTrap::CheckUntouched() const {
  for (size_t i = 0; i < traps_.size(); ++i) {
    const auto& [name, parameter] = model_.parameters[i];
    if (!parameter.grad().defined() || parameter.grad().is_same(traps_[i])) continue;
    return Invalid(name, " was given a gradient inside the loop over replicas, which no other rank would see.\n",
                   "Change the gradients after that loop.");
  }
  return absl::OkStatus();
}

CollectiveWatch::CollectiveWatch()
    : callback_(at::addThreadLocalCallback(at::RecordFunctionCallback(NoteIfCollective))) {
  const std::lock_guard lock(seen_mutex);
  seen_collective.clear();
}

CollectiveWatch::~CollectiveWatch() { at::removeCallback(callback_); }

std::string CollectiveWatch::Seen() {
  const std::lock_guard lock(seen_mutex);
  return seen_collective;
}

}  // namespace lockstep::trainers
