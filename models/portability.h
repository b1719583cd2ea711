#ifndef MODELS_PORTABILITY_H_
#define MODELS_PORTABILITY_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "lockstep/model.h"

namespace lockstep::models {

// Builds a model on the CPU, and tests and trains it on a small batch. Returns the first of LibTorch's operations that
// may round differently on another CPU or with other threads, or nothing if Lockstep's kernels do all such work.
std::string FirstUnportableOperation(absl::FunctionRef<Model()> build, const ModelOptions& options);

}  // namespace lockstep::models

#endif  // MODELS_PORTABILITY_H_
