#ifndef MODELS_TORCH_ERRORS_H_
#define MODELS_TORCH_ERRORS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace lockstep::models {

// Runs `body` and turns what it throws into a Status with no stack trace. Lack of memory gives kResourceExhausted.
absl::Status CatchTorchErrors(absl::FunctionRef<absl::Status()> body);

}  // namespace lockstep::models

#endif  // MODELS_TORCH_ERRORS_H_
