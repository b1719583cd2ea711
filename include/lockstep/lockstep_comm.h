/* The boundary between Lockstep (the host) and a communication plugin. Plain C99; docs/plugins.md is the guide.
 *
 * A plugin is a shared library that exports one symbol, lockstep_comm_plugin. A struct that starts with struct_size
 * only ever grows at its end, and whoever fills it stores its own sizeof there: read no field beyond that size.
 * Minor versions only append, so any 1.x host loads any 1.y plugin.
 *
 * Threads. Calls on one communicator may come from any thread, but never two at once, abort aside. Different
 * communicators are independent, and a process may have several.
 *
 * Time. A plugin never takes slowness for failure: only create and destroy have a time limit of their own. The host
 * decides when a peer is dead or frozen, and then calls abort.
 *
 * Failure. After a call other than create returns LOCKSTEP_ABORTED or LOCKSTEP_FAILED, the communicator is broken:
 * every later collective fails at once, and the buffers of failed collectives must stay allocated until destroy. */
#ifndef LOCKSTEP_COMM_ABI_LOCKSTEP_COMM_H_
#define LOCKSTEP_COMM_ABI_LOCKSTEP_COMM_H_

/* NOLINTBEGIN: C, not C++. */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LOCKSTEP_COMM_VERSION_MAJOR 1
#define LOCKSTEP_COMM_VERSION_MINOR 1
#define LOCKSTEP_COMM_SYMBOL "lockstep_comm_plugin"

/* As a timeout_ms: no limit. */
#define LOCKSTEP_FOREVER (-1)

/* A code that the reader doesn't know means LOCKSTEP_FAILED. */
typedef int32_t LockstepCode;
enum {
  LOCKSTEP_OK = 0,
  LOCKSTEP_PENDING = 1,          /* From test and wait: not finished yet. No error, and no message. */
  LOCKSTEP_INVALID_ARGUMENT = 2, /* Nothing was started. */
  LOCKSTEP_UNSUPPORTED = 3,      /* Nothing was started. */
  LOCKSTEP_TIMED_OUT = 4,        /* From create and the store. */
  LOCKSTEP_ABORTED = 5,
  LOCKSTEP_FAILED = 6 /* The library, the network or a peer. */
};

/* The caller's, never NULL. A call that fails leaves a NUL-terminated message: the cause, and on a second line the
 * way out if there is one. This struct never changes. */
typedef struct LockstepError {
  char message[1024];
} LockstepError;

typedef int32_t LockstepDataType;
enum {
  LOCKSTEP_U8 = 0,
  LOCKSTEP_I32 = 1,
  LOCKSTEP_I64 = 2,
  LOCKSTEP_F16 = 3,
  LOCKSTEP_BF16 = 4,
  LOCKSTEP_F32 = 5,
  LOCKSTEP_F64 = 6
};

typedef int32_t LockstepReduceOp;
enum { LOCKSTEP_SUM = 0, LOCKSTEP_PROD = 1, LOCKSTEP_MIN = 2, LOCKSTEP_MAX = 3 };

/* The bits of LockstepInfo.flags. */
enum {
  LOCKSTEP_HOST_MEMORY = 1, /* create takes cuda_device = -1. */
  LOCKSTEP_CUDA_MEMORY = 2, /* create takes cuda_device >= 0. */
  LOCKSTEP_NEEDS_STORE = 4, /* Without it, the plugin finds its peers by itself and create takes a NULL store. */
  /* From 1.1. A blocking barrier on host memory succeeds on all ranks that outlive it, or on none. */
  LOCKSTEP_ATOMIC_BARRIER = 8
};

/* The plugin's, valid while it is loaded. No string is NULL. */
typedef struct LockstepInfo {
  uint32_t struct_size;
  uint32_t flags;
  const char* name;            /* "mpi" */
  const char* library_version; /* "Open MPI v5.0.11" */
  const char* launcher;        /* The mpirun that must start the processes if there are several, or "". */
} LockstepInfo;

/* The host's key-value store, shared by the ranks of one communicator and by nobody else. It may be used only during
 * create, on the thread that called it. Each key is set once. */
typedef struct LockstepStore {
  uint32_t struct_size;
  void* context;
  LockstepCode (*set)(void* context, const char* key, const void* value, uint64_t size, int64_t timeout_ms,
                      LockstepError* error);
  /* Waits for the key, or returns LOCKSTEP_TIMED_OUT. Stores the value's whole length in *size, and copies as much
   * of it as `capacity` allows. */
  LockstepCode (*get)(void* context, const char* key, void* value, uint64_t capacity, uint64_t* size,
                      int64_t timeout_ms, LockstepError* error);
} LockstepStore;

/* The host's, valid during create. No string is NULL. */
typedef struct LockstepConfig {
  uint32_t struct_size;
  int32_t rank;
  int32_t size;
  int32_t cuda_device; /* The GPU that holds all of this communicator's buffers, or -1 for host memory. */
  const LockstepStore* store;
  const char* interface_name; /* "eth0"; "lo" if all ranks share a host; "" leaves the choice to the library. */
  const char* address;        /* That interface's numeric IP address, to listen on and advertise; or "". */
  int64_t timeout_ms;         /* For create, and again for destroy. */
} LockstepConfig;

/* Defined by each plugin. */
typedef struct LockstepComm LockstepComm;
typedef struct LockstepWork LockstepWork;

/* How to run one collective. The host's, valid during the call. */
typedef struct LockstepCall {
  uint32_t struct_size;
  /* With CUDA memory, the cudaStream_t that the collective is enqueued on; NULL is the default stream. It may be
   * under graph capture: then `work` is not NULL, and is given only to stream_wait and release. */
  void* stream;
  /* NULL: the call returns when the collective has finished, on a GPU too, and can run on the caller's thread.
   * Otherwise it returns without waiting for any peer, the collective advances with no further call, and on success
   * *work receives a handle that the host must release. */
  LockstepWork** work;
} LockstepCall;

/* The bytes [offset, offset + size) of a buffer. This struct never changes. */
typedef struct LockstepRegion {
  uint64_t offset;
  uint64_t size;
} LockstepRegion;

/* The plugin's, valid while it is loaded. No function is NULL. */
typedef struct LockstepPlugin {
  uint32_t struct_size;
  uint16_t version_major;
  uint16_t version_minor;

  /* Needs no GPU, network or launcher, and starts nothing. */
  const LockstepInfo* (*describe)(void);

  /* Called by all ranks. A process creates its communicators one at a time, in the same order as its peers. */
  LockstepCode (*create)(const LockstepConfig* config, LockstepComm** comm, LockstepError* error);
  /* Makes running, pending and later calls fail promptly with LOCKSTEP_ABORTED. Any thread may call it, any number
   * of times, while another call runs, but not once destroy has begun. It waits for no peer. */
  void (*abort)(LockstepComm* comm);
  /* After all of its work is released. A broken communicator's waits for no peer. */
  void (*destroy)(LockstepComm* comm);

  /* Collectives. All ranks issue the same ones in the same order, blocking or not as each likes, and they run in that
   * order. The host owns the buffers and leaves them alone until the collective has finished. A buffer of no bytes
   * may be NULL. */

  /* `count` elements, aligned to their size. `send` is `receive` or doesn't overlap it. All ranks get the same bits. */
  LockstepCode (*all_reduce)(LockstepComm* comm, const void* send, void* receive, uint64_t count, LockstepDataType type,
                             LockstepReduceOp op, const LockstepCall* call, LockstepError* error);
  LockstepCode (*broadcast)(LockstepComm* comm, void* buffer, uint64_t bytes, int32_t root, const LockstepCall* call,
                            LockstepError* error);
  /* Rank r's `bytes` land at receive + r * bytes. `send` is this rank's place there, or doesn't overlap `receive`. */
  LockstepCode (*all_gather)(LockstepComm* comm, const void* send, void* receive, uint64_t bytes,
                             const LockstepCall* call, LockstepError* error);
  /* to[r] of `send` goes to rank r, and from[r] of `receive` comes from it; both ends name the same size, which may
   * be 0. The two arrays have an entry per rank and are valid only during the call. Send regions may overlap each
   * other. A receive region overlaps no other region, but `send` and `receive` may be one buffer. */
  LockstepCode (*all_to_all)(LockstepComm* comm, const void* send, const LockstepRegion* to, void* receive,
                             const LockstepRegion* from, const LockstepCall* call, LockstepError* error);
  /* Finishes on no rank before all have started it. */
  LockstepCode (*barrier)(LockstepComm* comm, const LockstepCall* call, LockstepError* error);

  /* LOCKSTEP_OK once the collective has finished, on a GPU too; LOCKSTEP_PENDING; or its failure. Never blocks. */
  LockstepCode (*test)(LockstepComm* comm, LockstepWork* work, LockstepError* error);
  /* As test, but waits first. When the time is up it returns LOCKSTEP_PENDING, and the collective carries on. */
  LockstepCode (*wait)(LockstepComm* comm, LockstepWork* work, int64_t timeout_ms, LockstepError* error);
  /* Makes what is later enqueued on `stream` wait for the collective, without blocking the caller. With host memory
   * it is wait with LOCKSTEP_FOREVER. */
  LockstepCode (*stream_wait)(LockstepComm* comm, LockstepWork* work, void* stream, LockstepError* error);
  /* Frees the handle, and never blocks. An unfinished collective carries on, and still needs its buffers. */
  void (*release)(LockstepComm* comm, LockstepWork* work);

  /* Ends the process's use of the library, after every communicator is destroyed. It may wait for peers, so call it
   * only when all ranks have succeeded. No create may follow, and the plugin is never unloaded. */
  LockstepCode (*shutdown)(LockstepError* error);
} LockstepPlugin;

typedef const LockstepPlugin* (*LockstepPluginEntry)(void);

__attribute__((visibility("default"))) const LockstepPlugin* lockstep_comm_plugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif /* LOCKSTEP_COMM_ABI_LOCKSTEP_COMM_H_ */
