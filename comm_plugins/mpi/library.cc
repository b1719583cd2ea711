#include "comm_plugins/mpi/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <future>
#include <string_view>
#include <thread>
#include <utility>

namespace lockstep::plugin::mpi {
namespace {

std::atomic<bool> abandoned = false;
bool initialized_here = false;

#ifdef OPEN_MPI
bool IsSet(const char* variable) { return std::getenv(variable) != nullptr; }

bool IsOneHost(const LockstepConfig& config) {
  const char* const local_size = std::getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  if (local_size != nullptr) return local_size == std::to_string(config.size);
  return config.size == 1 || std::string_view(config.interface_name) == "lo";
}

// Open MPI takes its settings from the environment. The user's own stay as they are.
void SetDefaults(const LockstepConfig& config) {
  if (IsOneHost(config)) {
    // Probing for fabrics takes most of MPI_Init's time, and the TCP transport listens on every interface.
    if (!IsSet("OMPI_MCA_pml") && !IsSet("OMPI_MCA_btl") && !IsSet("OMPI_MCA_mtl")) {
      setenv("OMPI_MCA_pml", "ob1", 0);
      setenv("OMPI_MCA_btl", OMPI_MAJOR_VERSION >= 5 ? "self,sm" : "self,vader", 0);
      setenv("OMPI_MCA_osc", "sm", 0);
    }
  } else if (*config.interface_name != '\0' && std::string_view(config.interface_name) != "lo" &&
             !IsSet("OMPI_MCA_btl_tcp_if_exclude")) {
    setenv("OMPI_MCA_btl_tcp_if_include", config.interface_name, 0);
  }
  // Its files of shared memory are named by a job id of 16 bits, so two jobs on a host may share them, and read each
  // other's messages. System V segments have no name.
  setenv("OMPI_MCA_shmem_sysv_priority", "100", 0);
  // Reduce-scatter and all-gather. In place, the default sends whole buffers up and down a tree.
  setenv("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "3", 0);
}
#else
void SetDefaults(const LockstepConfig&) {}
#endif

// MPI_Init waits for every rank and has no time limit, so it gets a thread that can be left behind.
Status Initialize(Clock::time_point deadline) {
  std::packaged_task<int()> task([] {
    int granted = 0;
    // Open MPI ends a process that has no HOME, as services and some containers don't.
    const bool homeless = std::getenv("HOME") == nullptr;
    if (homeless) setenv("HOME", "/", 0);
    const int code = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
    if (homeless) unsetenv("HOME");
    return code;
  });
  std::future<int> result = task.get_future();
  std::thread(std::move(task)).detach();
  if (result.wait_until(deadline) == std::future_status::timeout) {
    abandoned = true;
    return {LOCKSTEP_TIMED_OUT, "MPI_Init timed out waiting for the other ranks.\nCheck that all of them started."};
  }
  if (result.get() != MPI_SUCCESS) return {LOCKSTEP_FAILED, "MPI_Init failed.\nTry --comm=gloo."};
  initialized_here = true;
  RETURN_IF_MPI_ERROR(MPI_Comm_set_errhandler, MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  return {};
}

Status CheckWorld(const LockstepConfig& config) {
  int rank = 0;
  int size = 0;
  RETURN_IF_MPI_ERROR(MPI_Comm_rank, MPI_COMM_WORLD, &rank);
  RETURN_IF_MPI_ERROR(MPI_Comm_size, MPI_COMM_WORLD, &size);
  if (rank == config.rank && size == config.size) return {};
  return {LOCKSTEP_FAILED,
          "the launcher made this process rank " + std::to_string(config.rank) + " of " + std::to_string(config.size) +
              ", but to " + LibraryVersion() + " it is rank " + std::to_string(rank) + " of " + std::to_string(size) +
              ".\nStart the ranks with " + FindLauncher() +
              " or `srun --mpi=pmix`, build with MPI_ROOT set to the launcher's own MPI, or use --comm=gloo."};
}

}  // namespace

std::string LibraryVersion() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  std::string version(text, std::strcspn(text, ",\n"));
  // MPICH's is a padded table row.
  const auto both_blank = [](char a, char b) { return std::isblank(a) && std::isblank(b); };
  version.erase(std::unique(version.begin(), version.end(), both_blank), version.end());
  return version;
}

std::string FindLauncher() {
  Dl_info library;
  char path[PATH_MAX];
  // Profilers wrap the MPI_ names, but not the PMPI_ ones.
  if (dladdr(reinterpret_cast<void*>(&PMPI_Init), &library) == 0 || realpath(library.dli_fname, path) == nullptr) {
    return "mpirun";
  }
  // From PREFIX/lib/libmpi.so, PREFIX/lib/release/libmpi.so and the like.
  std::string folder = path;
  for (int level = 0; level < 4 && !folder.empty(); ++level) {
    folder.resize(folder.rfind('/'));
    for (const char* name : {"/bin/mpirun", "/bin/mpiexec"}) {
      if (access((folder + name).c_str(), X_OK) == 0) return folder + name;
    }
  }
  return "mpirun";
}

Status Start(const LockstepConfig& config, Clock::time_point deadline) {
  int initialized = 0;
  int finalized = 0;
  RETURN_IF_MPI_ERROR(MPI_Finalized, &finalized);
  if (finalized) return {LOCKSTEP_FAILED, "MPI has been finalized, and can't start twice in one process."};
  RETURN_IF_MPI_ERROR(MPI_Initialized, &initialized);
  if (!initialized) {
    SetDefaults(config);
    PLUGIN_RETURN_IF_ERROR(Initialize(deadline));
  }
  int level = 0;
  RETURN_IF_MPI_ERROR(MPI_Query_thread, &level);
  if (level < MPI_THREAD_SERIALIZED) {
    return {LOCKSTEP_UNSUPPORTED,
            "MPI takes calls from one thread only.\nIf your program calls MPI_Init, call MPI_Init_thread with "
            "MPI_THREAD_MULTIPLE instead. Otherwise use --comm=gloo."};
  }
  return CheckWorld(config);
}

Status Stop() {
  if (!std::exchange(initialized_here, false)) return {};
  const std::lock_guard lock(CallMutex());
  PLUGIN_RETURN_IF_ERROR(CheckUsable());
  // Asking MPI for the error's text would abort the process, as no call may follow this one.
  if (MPI_Finalize() != MPI_SUCCESS) return {LOCKSTEP_FAILED, "MPI_Finalize failed.\nWas mpirun or its daemon ended?"};
  return {};
}

std::mutex& CallMutex() {
  static std::mutex mutex;
  return mutex;
}

Status Check(int result, const char* function) {
  if (result == MPI_SUCCESS) return {};
  abandoned = true;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(result, text, &length);
  return {LOCKSTEP_FAILED, std::string(function) + " failed: " + text};
}

Status CheckUsable() {
  if (!abandoned) return {};
  return {LOCKSTEP_FAILED, "MPI can't be used any more in this process, as an earlier call failed or was aborted."};
}

Status Complete(std::span<MPI_Request> requests, const std::atomic<bool>& interrupted, Clock::time_point deadline) {
  int done = 0;
  const auto test = [&]() -> Status {
    if (interrupted) return Aborted();
    RETURN_IF_MPI_ERROR(MPI_Testall, static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE);
    return {};
  };
  Status status;
  if (!Poll(deadline, [&] { return !(status = test()).ok() || done; })) {
    status = {LOCKSTEP_TIMED_OUT, "MPI timed out waiting for the other ranks.\nCheck that they can reach this one."};
  }
  if (!status.ok()) abandoned = true;
  return status;
}

}  // namespace lockstep::plugin::mpi
