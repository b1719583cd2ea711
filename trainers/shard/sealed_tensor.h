#ifndef TRAINERS_SHARD_SEALED_TENSOR_H_
#define TRAINERS_SHARD_SEALED_TENSOR_H_

#include <ATen/core/Tensor.h>

// What a program holds in place of a sharded tensor. It has the shape, but its storage has memory only at times. While
// that is sealed, any direct access to it throws, where it would otherwise read freed memory.
namespace lockstep::trainers {

// Sealed, without memory, and laid out as at::empty_like would.
at::Tensor NewSealedLike(const at::Tensor& like);
// An ordinary tensor with that one's layout and no values yet.
at::Tensor NewValuesFor(const at::Tensor& sealed);

// Has a sealed storage refer to the memory of `values`, or to none if that is undefined.
void Attach(const c10::Storage& storage, const at::Tensor& values);
void Seal(const c10::Storage& storage);
void Unseal(const c10::Storage& storage);
// For the storage that a weight had before it was sharded, of which the program may have kept a view.
void SealFormerMemory(const c10::Storage& storage, const std::string& weight);

}  // namespace lockstep::trainers

#endif  // TRAINERS_SHARD_SEALED_TENSOR_H_
