#include "python/native/bridge.h"

#include <vector>

#include "models/torch_errors.h"

namespace lockstep::python {

std::span<const Entry> Listed(const Entry* entries) {
  size_t count = 0;
  while (entries[count].name != nullptr) ++count;
  return {entries, count};
}

trainers::Facts TextsOf(const Entry* entries) {
  trainers::Facts texts;
  for (const Entry& entry : Listed(entries)) texts[entry.name] = entry.text;
  return texts;
}

const Entry* EntriesOf(const std::map<std::string, double>& values) {
  thread_local std::map<std::string, double> kept;
  thread_local std::vector<Entry> entries;
  kept = values;
  entries.clear();
  for (const auto& [name, value] : kept) entries.push_back({.name = name.c_str(), .number = value});
  entries.emplace_back();
  return entries.data();
}

at::Tensor TensorOf(c10::TensorImpl* tensor) {
  if (tensor == nullptr) return {};
  return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(tensor));
}

const char* Report(absl::FunctionRef<absl::Status()> body) {
  const absl::Status status = models::CatchTorchErrors(body);
  if (status.ok()) return nullptr;
  thread_local std::string message;
  message = status.message();
  return message.c_str();
}

}  // namespace lockstep::python
