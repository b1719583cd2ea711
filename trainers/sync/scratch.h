#ifndef TRAINERS_SYNC_SCRATCH_H_
#define TRAINERS_SYNC_SCRATCH_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

namespace lockstep::trainers {

// Memory that is reused from call to call, and grows to the largest request.
class Scratch {
 public:
  // Uninitialized, and valid until the next call.
  at::Tensor Get(int64_t count, const at::TensorOptions& options) {
    if (!memory_.defined() || memory_.numel() < count || memory_.dtype() != options.dtype()) {
      const int64_t bytes = count * options.dtype().itemsize();
      if (!bytes_.defined() || bytes_.numel() < bytes) {
        bytes_ = memory_ = at::Tensor();
        bytes_ = at::empty({(bytes + 7) / 8 * 8}, options.dtype(at::kByte));
      }
      memory_ = bytes_.view(options.dtype().toScalarType());
    }
    return memory_.narrow(0, 0, count);
  }

 private:
  at::Tensor bytes_;
  at::Tensor memory_;  // `bytes_` as the type last asked for.
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_SCRATCH_H_
