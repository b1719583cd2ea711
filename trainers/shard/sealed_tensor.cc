#include "trainers/shard/sealed_tensor.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty_strided.h>

#include "models/sharded.h"

namespace lockstep::trainers {
namespace {

constexpr char kSealed[] =
    "the memory of a sharded tensor was accessed directly, as torch.save, numpy(), print and torch.compile do. Under "
    "shard=\"parameters\" it has its values only during one of torch's operators.\nUse its clone(), or "
    "shard=\"optimizer\". If the run has ended, load the weights from its folder.";

// LibTorch 2.10 has no public way to unseal. An explicit instantiation may name a private member.
bool& IsSealed(c10::StorageImpl& storage);
template <bool c10::StorageImpl::* Member>
struct Access {
  friend bool& IsSealed(c10::StorageImpl& storage) { return storage.*Member; }
};
template struct Access<&c10::StorageImpl::throw_on_immutable_data_ptr_>;

}  // namespace

at::Tensor NewSealedLike(const at::Tensor& like) {
  const c10::Storage storage(c10::Storage::use_byte_size_t(), like.nbytes(), at::DataPtr(nullptr, like.device()));
  const c10::DispatchKeySet keys({like.options().computeDispatchKey(), models::kShardedKey});
  at::Tensor sealed = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(storage), keys, like.dtype());
  sealed.unsafeGetTensorImpl()->set_sizes_and_strides(
      like.sizes(), like.is_non_overlapping_and_dense() ? like.strides().vec()
                                                        : at::infer_dense_strides(like.sizes(), like.strides()));
  Seal(storage);
  return sealed;
}

at::Tensor NewValuesFor(const at::Tensor& sealed) {
  return at::empty_strided(sealed.sizes(), sealed.strides(), sealed.options());
}

void Attach(const c10::Storage& storage, const at::Tensor& values) {
  const auto release = [](void* held) { delete static_cast<at::Tensor*>(held); };
  storage.set_data_ptr_noswap(values.defined()
                                  ? at::DataPtr(values.data_ptr(), new at::Tensor(values), release, storage.device())
                                  : at::DataPtr(nullptr, storage.device()));
}

void Seal(const c10::Storage& storage) {
  storage.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(kSealed);
}

void SealFormerMemory(const c10::Storage& storage, const std::string& weight) {
  storage.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
      "this is a view of " + weight +
      " from before it was sharded, so it no longer follows the weight.\nTake the view where it is used, or keep a "
      "clone().");
}

void Unseal(const c10::Storage& storage) { IsSealed(*storage.unsafeGetStorageImpl()) = false; }

}  // namespace lockstep::trainers
