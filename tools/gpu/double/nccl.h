#ifndef TOOLS_GPU_DOUBLE_NCCL_H_
#define TOOLS_GPU_DOUBLE_NCCL_H_

namespace lockstep::gpu_double {

// How many communicators are waiting for their ranks. With the real NCCL, each of them keeps a core busy.
int NcclSetUpsUnderWay();

}  // namespace lockstep::gpu_double

#endif  // TOOLS_GPU_DOUBLE_NCCL_H_
