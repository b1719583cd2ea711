/* Pins what compiled plugins rely on, and shows that the header is plain C. Lines may be added here, never changed. */
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "lockstep_comm.h"

static int failures = 0;

static void Pin(const char* what, long long actual, long long pinned) {
  if (actual == pinned) return;
  printf("%s is %lld, but released plugins take it for %lld\n", what, actual, pinned);
  ++failures;
}

#define PIN(value, pinned) Pin(#value, value, pinned)
#define PIN_FIELD(Struct, field, offset, size) \
  (PIN(offsetof(Struct, field), offset),       \
   PIN(sizeof(((Struct*)0)->field), size)) /* NOLINT(bugprone-sizeof-expression) */

static void PinLayouts(void) {
  PIN(sizeof(LockstepError), 1024);
  PIN(sizeof(LockstepRegion), 16);

  PIN_FIELD(LockstepError, message, 0, 1024);

  PIN_FIELD(LockstepRegion, offset, 0, 8);
  PIN_FIELD(LockstepRegion, size, 8, 8);

  PIN_FIELD(LockstepInfo, struct_size, 0, 4);
  PIN_FIELD(LockstepInfo, flags, 4, 4);
  PIN_FIELD(LockstepInfo, name, 8, 8);
  PIN_FIELD(LockstepInfo, library_version, 16, 8);
  PIN_FIELD(LockstepInfo, launcher, 24, 8);

  PIN_FIELD(LockstepStore, struct_size, 0, 4);
  PIN_FIELD(LockstepStore, context, 8, 8);
  PIN_FIELD(LockstepStore, set, 16, 8);
  PIN_FIELD(LockstepStore, get, 24, 8);

  PIN_FIELD(LockstepConfig, struct_size, 0, 4);
  PIN_FIELD(LockstepConfig, rank, 4, 4);
  PIN_FIELD(LockstepConfig, size, 8, 4);
  PIN_FIELD(LockstepConfig, cuda_device, 12, 4);
  PIN_FIELD(LockstepConfig, store, 16, 8);
  PIN_FIELD(LockstepConfig, interface_name, 24, 8);
  PIN_FIELD(LockstepConfig, address, 32, 8);
  PIN_FIELD(LockstepConfig, timeout_ms, 40, 8);

  PIN_FIELD(LockstepCall, struct_size, 0, 4);
  PIN_FIELD(LockstepCall, stream, 8, 8);
  PIN_FIELD(LockstepCall, work, 16, 8);

  PIN_FIELD(LockstepPlugin, struct_size, 0, 4);
  PIN_FIELD(LockstepPlugin, version_major, 4, 2);
  PIN_FIELD(LockstepPlugin, version_minor, 6, 2);
  PIN_FIELD(LockstepPlugin, describe, 8, 8);
  PIN_FIELD(LockstepPlugin, create, 16, 8);
  PIN_FIELD(LockstepPlugin, abort, 24, 8);
  PIN_FIELD(LockstepPlugin, destroy, 32, 8);
  PIN_FIELD(LockstepPlugin, all_reduce, 40, 8);
  PIN_FIELD(LockstepPlugin, broadcast, 48, 8);
  PIN_FIELD(LockstepPlugin, all_gather, 56, 8);
  PIN_FIELD(LockstepPlugin, all_to_all, 64, 8);
  PIN_FIELD(LockstepPlugin, barrier, 72, 8);
  PIN_FIELD(LockstepPlugin, test, 80, 8);
  PIN_FIELD(LockstepPlugin, wait, 88, 8);
  PIN_FIELD(LockstepPlugin, stream_wait, 96, 8);
  PIN_FIELD(LockstepPlugin, release, 104, 8);
  PIN_FIELD(LockstepPlugin, shutdown, 112, 8);
}

static void PinConstants(void) {
  PIN(strcmp(LOCKSTEP_COMM_SYMBOL, "lockstep_comm_plugin"), 0);
  PIN(LOCKSTEP_COMM_VERSION_MAJOR, 1);
  PIN(LOCKSTEP_FOREVER, -1);

  PIN(LOCKSTEP_OK, 0);
  PIN(LOCKSTEP_PENDING, 1);
  PIN(LOCKSTEP_INVALID_ARGUMENT, 2);
  PIN(LOCKSTEP_UNSUPPORTED, 3);
  PIN(LOCKSTEP_TIMED_OUT, 4);
  PIN(LOCKSTEP_ABORTED, 5);
  PIN(LOCKSTEP_FAILED, 6);

  PIN(LOCKSTEP_U8, 0);
  PIN(LOCKSTEP_I32, 1);
  PIN(LOCKSTEP_I64, 2);
  PIN(LOCKSTEP_F16, 3);
  PIN(LOCKSTEP_BF16, 4);
  PIN(LOCKSTEP_F32, 5);
  PIN(LOCKSTEP_F64, 6);

  PIN(LOCKSTEP_SUM, 0);
  PIN(LOCKSTEP_PROD, 1);
  PIN(LOCKSTEP_MIN, 2);
  PIN(LOCKSTEP_MAX, 3);

  PIN(LOCKSTEP_HOST_MEMORY, 1);
  PIN(LOCKSTEP_CUDA_MEMORY, 2);
  PIN(LOCKSTEP_NEEDS_STORE, 4);
#if LOCKSTEP_COMM_VERSION_MINOR >= 1
  PIN(LOCKSTEP_ATOMIC_BARRIER, 8);
#endif
}

int main(void) {
  PinLayouts();
  PinConstants();
  return failures > 0;
}
