#include "trainers/device/cuda_calls.h"

namespace lockstep::trainers {

const bool kBuiltWithCuda = false;

NativeStream CurrentStream(c10::Device /*device*/) { return {}; }

int64_t FailedAllocations(c10::Device /*device*/) { return 0; }

std::unique_ptr<StepGraph> NewCudaGraph(c10::Device /*device*/, int /*sources*/) { return nullptr; }

}  // namespace lockstep::trainers
