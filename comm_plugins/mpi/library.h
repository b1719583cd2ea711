// MPI's process-wide state.
#ifndef LOCKSTEP_COMM_PLUGINS_MPI_LIBRARY_H_
#define LOCKSTEP_COMM_PLUGINS_MPI_LIBRARY_H_

#include <mpi.h>

#include <atomic>
#include <mutex>
#include <span>
#include <string>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::plugin::mpi {

std::string LibraryVersion();

// The mpirun of the libmpi in this process. Another installation's would start ranks that each believe they are alone.
std::string FindLauncher();

// Initializes MPI unless the process has, and checks that its world is the one in `config`.
Status Start(const LockstepConfig& config, Clock::time_point deadline);

// Finalizes MPI if Start initialized it.
Status Stop();

// Hold this around each MPI call. One lock costs less than MPI_THREAD_MULTIPLE, which not every MPI has.
std::mutex& CallMutex();

Status Check(int result, const char* function);

// Drives the requests until they complete, `interrupted` is set, or the deadline passes. MPI can't cancel a collective
// or a send, and any later progress might touch their buffers, so one failure here fails every communicator.
Status Complete(std::span<MPI_Request> requests, const std::atomic<bool>& interrupted, Clock::time_point deadline);

// Whether Complete has failed. After that, MPI must be left alone.
Status CheckUsable();

}  // namespace lockstep::plugin::mpi

// Calls an MPI function under the lock and returns its failure.
#define RETURN_IF_MPI_ERROR(function, ...)                                                    \
  do {                                                                                        \
    const std::lock_guard call_lock(::lockstep::plugin::mpi::CallMutex());                    \
    PLUGIN_RETURN_IF_ERROR(::lockstep::plugin::mpi::CheckUsable());                           \
    PLUGIN_RETURN_IF_ERROR(::lockstep::plugin::mpi::Check(function(__VA_ARGS__), #function)); \
  } while (false)

#endif  // LOCKSTEP_COMM_PLUGINS_MPI_LIBRARY_H_
