#ifndef MODELS_SHARDED_H_
#define MODELS_SHARDED_H_

#include <ATen/core/Tensor.h>

namespace lockstep::models {

// Marks a tensor whose values another process may hold, and its views. LibTorch leaves this key to other libraries.
inline constexpr c10::DispatchKey kShardedKey = c10::DispatchKey::DeferredInit;

inline bool IsSharded(const at::Tensor& tensor) { return tensor.key_set().has(kShardedKey); }

// A sharded tensor has its values only during an operator, so code that reads memory itself needs a copy.
inline at::Tensor Readable(const at::Tensor& tensor) { return IsSharded(tensor) ? tensor.detach().clone() : tensor; }

}  // namespace lockstep::models

#endif  // MODELS_SHARDED_H_
