#include "tools/gpu/double/counts.h"

#include <unistd.h>

#include <cstdio>
#include <map>
#include <mutex>
#include <utility>

#include "tools/gpu/double/device.h"
#include "tools/gpu/double/machine.h"
#include "tools/gpu/double/stream.h"

namespace lockstep::gpu_double {
namespace {

struct Tally {
  std::mutex mutex;
  std::map<Call, int> calls;
  Call last = Call::kHostWait;
  int steps = 0;
  int waits_before = 0;  // Before the step's first call of cuBLAS or cuDNN, such as for the last step's loss.
}& tally = *new Tally;

}  // namespace

void Count(Call call, cudaStream_t stream) {
  if (IsCapturing(stream)) return;
  const std::lock_guard lock(tally.mutex);
  if (std::exchange(tally.last, call) == Call::kHostWait && call == Call::kHostWait) return;
  ++(call == Call::kHostWait && tally.calls[Call::kLibrary] == 0 ? tally.waits_before : tally.calls[call]);
}

void EndStep(cudaStream_t stream) {
  static const bool printing = !Variable("LOCKSTEP_DOUBLE_COUNTS").empty();
  if (!printing || IsCapturing(stream)) return;
  const std::lock_guard lock(tally.mutex);
  using enum Call;
  std::map<Call, int>& calls = tally.calls;
  dprintf(STDERR_FILENO,
          "GPU %d, step %d: %d launches (%d kernels, %d library calls, %d copies, %d NCCL calls, %d graphs), %d host "
          "waits in the step and %d before it\n",
          VisibleGpus()[CurrentDevice()], ++tally.steps,
          calls[kKernel] + calls[kLibrary] + calls[kCopy] + calls[kNccl] + calls[kGraph], calls[kKernel],
          calls[kLibrary], calls[kCopy], calls[kNccl], calls[kGraph], calls[kHostWait], tally.waits_before);
  calls.clear();
  tally.waits_before = 0;
}

}  // namespace lockstep::gpu_double
