/* A whole plugin in plain C, to start your own from. It favours brevity over speed: each pair of ranks shares a TCP
 * connection, every collective is one exchange over them, and one thread runs the collectives in order.
 *
 *   cc -shared -fPIC -pthread -O2 -I FOLDER_OF_THE_HEADER example_plugin.c -o libexample.so
 *   lockstep-conformance ./libexample.so */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "lockstep_comm.h"

enum { kMaxRanks = 64 };

typedef struct Job {
  struct Job* next;
  const char* send;
  char* receive;
  LockstepRegion to[kMaxRanks], from[kMaxRanks];
  /* An all-reduce gathers every rank's elements in `receive`, which it owns, and then reduces them into `result`. */
  char* result;
  uint64_t count;
  LockstepDataType type;
  LockstepReduceOp op;
} Job;

struct LockstepComm {
  int rank, size, sockets[kMaxRanks];
  int64_t timeout_ms;
  char token; /* What a barrier reduces. */
  pthread_t worker;
  pthread_mutex_t mutex; /* Guards the rest. */
  pthread_cond_t changed;
  Job *first, **end;
  uintptr_t queued, finished; /* Jobs finish in order, so a work handle is just a job's number. */
  LockstepCode failure;
};

static LockstepCode Fail(LockstepError* error, LockstepCode code, const char* message) {
  snprintf(error->message, sizeof error->message, "%s", message);
  return code;
}

/* ---- Arithmetic ---- */

static const uint64_t kElementSize[] = {1, 4, 8, 2, 2, 4, 8};

typedef union {
  uint32_t bits;
  float value;
} Float;

/* Scaling by 2^112 turns one exponent bias into the other, subnormals included. */
static float FromF16(uint16_t half) {
  Float f = {(half & 0x7fffu) << 13};
  if (f.bits >= 0x7c00u << 13) f.bits |= 0x7f800000u;
  return (half >> 15 ? -f.value : f.value) * 0x1p112f;
}
static uint16_t ToF16(float value) {
  const Float f = {.value = value * 0x1p-112f};
  const uint32_t rounded = ((f.bits & 0x7fffffffu) + 0xfff + (f.bits >> 13 & 1)) >> 13;
  return (f.bits >> 16 & 0x8000) | (value != value ? 0x7e00 : rounded < 0x7c00 ? rounded : 0x7c00);
}
static float FromBf16(uint16_t half) { return (Float){(uint32_t)half << 16}.value; }
static uint16_t ToBf16(float value) {
  const Float f = {.value = value};
  return value != value ? 0x7fc0 : (f.bits + 0x7fff + (f.bits >> 16 & 1)) >> 16;
}

/* Integers are added and multiplied as unsigned, which may wrap. */
#define REDUCE(Stored, Ordered, Arithmetic, load, store)                             \
  for (uint64_t i = 0; i < job->count; ++i) {                                        \
    Ordered x = load(((const Stored*)job->receive)[i]);                              \
    for (int rank = 1; rank < size; ++rank) {                                        \
      const Ordered y = load(((const Stored*)job->receive)[rank * job->count + i]);  \
      if (job->op == LOCKSTEP_SUM) x = (Arithmetic)x + y;                            \
      if (job->op == LOCKSTEP_PROD) x = (Arithmetic)x * y;                           \
      if (job->op == LOCKSTEP_MIN ? y < x : job->op == LOCKSTEP_MAX && x < y) x = y; \
    }                                                                                \
    ((Stored*)job->result)[i] = store(x);                                            \
  }

static void Reduce(const Job* job, int size) {
  if (job->type == LOCKSTEP_U8) REDUCE(uint8_t, uint8_t, unsigned, , )
  if (job->type == LOCKSTEP_I32) REDUCE(int32_t, int32_t, uint32_t, , )
  if (job->type == LOCKSTEP_I64) REDUCE(int64_t, int64_t, uint64_t, , )
  if (job->type == LOCKSTEP_F16) REDUCE(uint16_t, float, float, FromF16, ToF16)
  if (job->type == LOCKSTEP_BF16) REDUCE(uint16_t, float, float, FromBf16, ToBf16)
  if (job->type == LOCKSTEP_F32) REDUCE(float, float, float, , )
  if (job->type == LOCKSTEP_F64) REDUCE(double, double, double, , )
}

/* ---- The worker ---- */

/* Takes the result of a send or recv off the region. Returns 0 if the connection is lost. */
static int Advance(LockstepRegion* region, ssize_t moved) {
  if (moved <= 0) return moved < 0 && (errno == EAGAIN || errno == EINTR);
  region->offset += moved;
  region->size -= moved;
  return 1;
}

/* Sends and receives at once: two ranks that both sent first would wait for each other. */
static int Exchange(const LockstepComm* comm, Job* job) {
  const LockstepRegion own = job->to[comm->rank];
  if (own.size > 0) memmove(job->receive + job->from[comm->rank].offset, job->send + own.offset, own.size);
  job->to[comm->rank].size = job->from[comm->rank].size = 0;
  for (;;) {
    struct pollfd waits[kMaxRanks];
    int unfinished = 0;
    for (int peer = 0; peer < comm->size; ++peer) {
      LockstepRegion *to = &job->to[peer], *from = &job->from[peer];
      const int fd = comm->sockets[peer], flags = MSG_DONTWAIT | MSG_NOSIGNAL;
      if (to->size > 0 && !Advance(to, send(fd, job->send + to->offset, to->size, flags))) return 0;
      if (from->size > 0 && !Advance(from, recv(fd, job->receive + from->offset, from->size, flags))) return 0;
      const short events = (to->size > 0 ? POLLOUT : 0) | (from->size > 0 ? POLLIN : 0);
      if (events != 0) waits[unfinished++] = (struct pollfd){fd, events, 0};
    }
    if (unfinished == 0) return 1;
    poll(waits, unfinished, -1);
  }
}

static void Break(LockstepComm* comm, LockstepCode cause) {
  pthread_mutex_lock(&comm->mutex);
  if (comm->failure == LOCKSTEP_OK) comm->failure = cause;
  pthread_cond_broadcast(&comm->changed);
  pthread_mutex_unlock(&comm->mutex);
  /* Wakes the worker from poll. */
  for (int peer = 0; peer < comm->size; ++peer) shutdown(comm->sockets[peer], SHUT_RDWR);
}

static void DropFirstJob(LockstepComm* comm) {
  Job* const job = comm->first;
  comm->first = job->next;
  if (comm->first == NULL) comm->end = &comm->first;
  if (job->result != NULL) free(job->receive);
  free(job);
}

static void* Serve(void* argument) {
  LockstepComm* const comm = argument;
  for (;;) {
    pthread_mutex_lock(&comm->mutex);
    while (comm->first == NULL && comm->failure == LOCKSTEP_OK) pthread_cond_wait(&comm->changed, &comm->mutex);
    Job* const job = comm->failure == LOCKSTEP_OK ? comm->first : NULL;
    pthread_mutex_unlock(&comm->mutex);
    if (job == NULL || !Exchange(comm, job)) break;
    if (job->result != NULL) Reduce(job, comm->size);
    pthread_mutex_lock(&comm->mutex);
    DropFirstJob(comm);
    if (comm->failure == LOCKSTEP_OK) ++comm->finished;
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->mutex);
  }
  Break(comm, LOCKSTEP_FAILED);
  return NULL;
}

/* ---- Work ---- */

static LockstepCode ReportBroken(LockstepCode failure, LockstepError* error) {
  return Fail(error, failure, failure == LOCKSTEP_ABORTED ? "the communicator was aborted." : "a peer hung up.");
}

static LockstepCode Wait(LockstepComm* comm, LockstepWork* work, int64_t timeout_ms, LockstepError* error) {
  struct timespec deadline;
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  const int64_t nanoseconds = deadline.tv_nsec + timeout_ms % 1000 * 1000000;
  deadline =
      (struct timespec){deadline.tv_sec + timeout_ms / 1000 + nanoseconds / 1000000000, nanoseconds % 1000000000};
  pthread_mutex_lock(&comm->mutex);
  for (int late = 0; comm->finished < (uintptr_t)work && comm->failure == LOCKSTEP_OK && !late;) {
    late = timeout_ms < 0 ? pthread_cond_wait(&comm->changed, &comm->mutex)
                          : pthread_cond_timedwait(&comm->changed, &comm->mutex, &deadline);
  }
  const int finished = comm->finished >= (uintptr_t)work;
  const LockstepCode failure = comm->failure;
  pthread_mutex_unlock(&comm->mutex);
  return finished ? LOCKSTEP_OK : failure == LOCKSTEP_OK ? LOCKSTEP_PENDING : ReportBroken(failure, error);
}

static LockstepCode Test(LockstepComm* comm, LockstepWork* work, LockstepError* error) {
  return Wait(comm, work, 0, error);
}

static LockstepCode StreamWait(LockstepComm* comm, LockstepWork* work, void* stream, LockstepError* error) {
  (void)stream;
  return Wait(comm, work, LOCKSTEP_FOREVER, error);
}

static void Release(LockstepComm* comm, LockstepWork* work) { (void)comm, (void)work; }

static LockstepWork* Handle(uintptr_t number) { return (LockstepWork*)number; } /* NOLINT(performance-no-int-to-ptr) */

static LockstepCode Submit(LockstepComm* comm, const Job* plan, const LockstepCall* call, LockstepError* error) {
  Job* const job = malloc(sizeof *job);
  pthread_mutex_lock(&comm->mutex);
  const LockstepCode failure = comm->failure;
  if (job == NULL || failure != LOCKSTEP_OK) {
    pthread_mutex_unlock(&comm->mutex);
    if (plan->result != NULL) free(plan->receive);
    free(job);
    return failure != LOCKSTEP_OK ? ReportBroken(failure, error) : Fail(error, LOCKSTEP_UNSUPPORTED, "out of memory.");
  }
  *job = *plan;
  *comm->end = job;
  comm->end = &job->next;
  LockstepWork* const work = Handle(++comm->queued);
  pthread_cond_broadcast(&comm->changed);
  pthread_mutex_unlock(&comm->mutex);
  if (call->work == NULL) return Wait(comm, work, LOCKSTEP_FOREVER, error);
  *call->work = work;
  return LOCKSTEP_OK;
}

/* ---- Collectives ---- */

static Job PlanGather(const LockstepComm* comm, const void* send, void* receive, uint64_t bytes) {
  Job job = {.send = send, .receive = receive};
  for (int peer = 0; peer < comm->size; ++peer) {
    job.to[peer] = (LockstepRegion){0, bytes};
    job.from[peer] = (LockstepRegion){peer * bytes, bytes};
  }
  return job;
}

static LockstepCode AllGather(LockstepComm* comm, const void* send, void* receive, uint64_t bytes,
                              const LockstepCall* call, LockstepError* error) {
  const Job job = PlanGather(comm, send, receive, bytes);
  return Submit(comm, &job, call, error);
}

static LockstepCode AllReduce(LockstepComm* comm, const void* send, void* receive, uint64_t count,
                              LockstepDataType type, LockstepReduceOp op, const LockstepCall* call,
                              LockstepError* error) {
  if (type < 0 || type > LOCKSTEP_F64 || op < 0 || op > LOCKSTEP_MAX) {
    return Fail(error, LOCKSTEP_INVALID_ARGUMENT, "unknown data type or reduction.");
  }
  if (count == 0) return AllGather(comm, NULL, NULL, 0, call, error);
  const uint64_t bytes = count * kElementSize[type];
  Job job = PlanGather(comm, send, calloc(comm->size, bytes), bytes);
  if (job.receive == NULL) return Fail(error, LOCKSTEP_UNSUPPORTED, "out of memory.");
  job.result = receive, job.count = count, job.type = type, job.op = op;
  return Submit(comm, &job, call, error);
}

static LockstepCode Broadcast(LockstepComm* comm, void* buffer, uint64_t bytes, int32_t root, const LockstepCall* call,
                              LockstepError* error) {
  if (root < 0 || root >= comm->size) return Fail(error, LOCKSTEP_INVALID_ARGUMENT, "the root is no rank.");
  Job job = {.send = buffer, .receive = buffer};
  job.from[root].size = bytes;
  for (int peer = 0; peer < comm->size && comm->rank == root; ++peer) job.to[peer].size = bytes;
  return Submit(comm, &job, call, error);
}

static LockstepCode AllToAll(LockstepComm* comm, const void* send, const LockstepRegion* to, void* receive,
                             const LockstepRegion* from, const LockstepCall* call, LockstepError* error) {
  if (to[comm->rank].size != from[comm->rank].size) {
    return Fail(error, LOCKSTEP_INVALID_ARGUMENT, "this rank sends itself another size than it expects.");
  }
  Job job = {.send = send, .receive = receive};
  memcpy(job.to, to, comm->size * sizeof *to);
  memcpy(job.from, from, comm->size * sizeof *from);
  return Submit(comm, &job, call, error);
}

static LockstepCode Barrier(LockstepComm* comm, const LockstepCall* call, LockstepError* error) {
  return AllReduce(comm, &comm->token, &comm->token, 1, LOCKSTEP_U8, LOCKSTEP_MAX, call, error);
}

/* ---- Life cycle ---- */

/* Bounds accept and recv, and connect and send. */
static int LimitWaits(int fd, int64_t timeout_ms) {
  const struct timeval limit = {timeout_ms / 1000, timeout_ms % 1000 * 1000 + 1};
  if (timeout_ms >= 0) setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  if (timeout_ms >= 0) setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  return fd;
}

static LockstepCode SocketFailure(LockstepError* error) {
  const int late = errno == EAGAIN || errno == EINPROGRESS;
  snprintf(error->message, sizeof error->message, "can't connect the ranks: %s.", strerror(late ? ETIMEDOUT : errno));
  return late ? LOCKSTEP_TIMED_OUT : LOCKSTEP_FAILED;
}

/* Each rank publishes where it listens, calls the lower ranks, and is called by the higher ones. */
static LockstepCode Connect(LockstepComm* comm, const LockstepConfig* config, LockstepError* error) {
  const LockstepStore* const store = config->store;
  const int64_t timeout_ms = config->timeout_ms;
  const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  struct addrinfo* own;
  if (getaddrinfo(*config->address ? config->address : "127.0.0.1", NULL, &hints, &own) != 0) {
    return Fail(error, LOCKSTEP_INVALID_ARGUMENT, "the address to listen on is no IP address.");
  }
  const int family = own->ai_family, type = SOCK_STREAM | SOCK_CLOEXEC;
  const int listener = comm->sockets[comm->rank] = LimitWaits(socket(family, type, 0), timeout_ms);
  struct sockaddr_storage address;
  socklen_t length = sizeof address;
  const int listening = bind(listener, own->ai_addr, own->ai_addrlen) == 0 && listen(listener, kMaxRanks) == 0 &&
                        getsockname(listener, (struct sockaddr*)&address, &length) == 0;
  freeaddrinfo(own);
  if (!listening) return SocketFailure(error);

  char key[16];
  snprintf(key, sizeof key, "%d", comm->rank);
  LockstepCode code = store->set(store->context, key, &address, length, timeout_ms, error);
  for (int peer = 0; peer < comm->rank && code == LOCKSTEP_OK; ++peer) {
    uint64_t size;
    snprintf(key, sizeof key, "%d", peer);
    code = store->get(store->context, key, &address, sizeof address, &size, timeout_ms, error);
    if (code != LOCKSTEP_OK) return code;
    const int fd = comm->sockets[peer] = LimitWaits(socket(family, type, 0), timeout_ms);
    const unsigned char rank = comm->rank;
    if (connect(fd, (struct sockaddr*)&address, length) != 0 || send(fd, &rank, 1, MSG_NOSIGNAL) != 1) {
      return SocketFailure(error);
    }
  }
  for (int calls = comm->rank + 1; calls < comm->size && code == LOCKSTEP_OK; ++calls) {
    const int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC); /* It inherits the listener's options. */
    if (fd < 0) return SocketFailure(error);
    unsigned char peer;
    if (recv(fd, &peer, 1, 0) != 1 || peer >= comm->size || comm->sockets[peer] >= 0) {
      close(fd);
      return Fail(error, LOCKSTEP_FAILED, "something that is no rank of this job connected.");
    }
    comm->sockets[peer] = fd;
  }
  close(listener);
  comm->sockets[comm->rank] = -1;
  return code;
}

static void Free(LockstepComm* comm) {
  while (comm->first != NULL) DropFirstJob(comm);
  for (int peer = 0; peer < comm->size; ++peer) {
    if (comm->sockets[peer] >= 0) close(comm->sockets[peer]);
  }
  pthread_cond_destroy(&comm->changed);
  pthread_mutex_destroy(&comm->mutex);
  free(comm);
}

static LockstepCode Create(const LockstepConfig* config, LockstepComm** result, LockstepError* error) {
  if (config->rank < 0 || config->rank >= config->size || config->store == NULL) {
    return Fail(error, LOCKSTEP_INVALID_ARGUMENT, "the rank is out of range, or there is no store.");
  }
  if (config->cuda_device >= 0 || config->size > kMaxRanks) {
    return Fail(error, LOCKSTEP_UNSUPPORTED, "the example plugin takes host memory and up to 64 ranks.");
  }
  LockstepComm* const comm = malloc(sizeof *comm);
  if (comm == NULL) return Fail(error, LOCKSTEP_FAILED, "out of memory.");
  *comm =
      (LockstepComm){.rank = config->rank, .size = config->size, .timeout_ms = config->timeout_ms, .end = &comm->first};
  memset(comm->sockets, -1, sizeof comm->sockets);
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&comm->changed, &monotonic);
  pthread_mutex_init(&comm->mutex, NULL);
  LockstepCode code = Connect(comm, config, error);
  if (code == LOCKSTEP_OK && pthread_create(&comm->worker, NULL, Serve, comm) != 0) {
    code = Fail(error, LOCKSTEP_FAILED, "can't start a thread.");
  }
  if (code == LOCKSTEP_OK) {
    *result = comm;
  } else {
    Free(comm);
  }
  return code;
}

static void Abort(LockstepComm* comm) { Break(comm, LOCKSTEP_ABORTED); }

static void Destroy(LockstepComm* comm) {
  LockstepError ignored;
  Wait(comm, Handle(comm->queued), comm->timeout_ms, &ignored); /* Released work may still be running. */
  Abort(comm);
  pthread_join(comm->worker, NULL);
  Free(comm);
}

static LockstepCode Shutdown(LockstepError* error) {
  (void)error;
  return LOCKSTEP_OK;
}

static const LockstepInfo* Describe(void) {
  static const LockstepInfo info = {sizeof info, LOCKSTEP_HOST_MEMORY | LOCKSTEP_NEEDS_STORE, "example", "TCP sockets",
                                    ""};
  return &info;
}

const LockstepPlugin* lockstep_comm_plugin(void) {
  static const LockstepPlugin table = {
      .struct_size = sizeof table,
      .version_major = LOCKSTEP_COMM_VERSION_MAJOR,
      .version_minor = LOCKSTEP_COMM_VERSION_MINOR,
      .describe = Describe,
      .create = Create,
      .abort = Abort,
      .destroy = Destroy,
      .all_reduce = AllReduce,
      .broadcast = Broadcast,
      .all_gather = AllGather,
      .all_to_all = AllToAll,
      .barrier = Barrier,
      .test = Test,
      .wait = Wait,
      .stream_wait = StreamWait,
      .release = Release,
      .shutdown = Shutdown,
  };
  return &table;
}
