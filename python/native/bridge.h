#ifndef PYTHON_NATIVE_BRIDGE_H_
#define PYTHON_NATIVE_BRIDGE_H_

#include <ATen/core/Tensor.h>

#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "trainers/group.h"

// What the C functions for lockstep/_native.py share. Python calls them through ctypes, so they hold no GIL and need no
// header of any Python. Each returns null, or an error's text that lasts until the thread's next call.
namespace lockstep::python {

// A named text, number or tensor. A list of them ends with a null name.
struct Entry {
  const char* name = nullptr;
  const char* text = "";
  double number = 0;
  c10::TensorImpl* tensor = nullptr;
};

std::span<const Entry> Listed(const Entry* entries);
trainers::Facts TextsOf(const Entry* entries);
// A copy of `values` that lasts until the thread's next call of this.
const Entry* EntriesOf(const std::map<std::string, double>& values);

// From the `_cdata` of a torch.Tensor, or null.
at::Tensor TensorOf(c10::TensorImpl* tensor);

// Runs `body`, which may throw.
const char* Report(absl::FunctionRef<absl::Status()> body);

}  // namespace lockstep::python

#endif  // PYTHON_NATIVE_BRIDGE_H_
