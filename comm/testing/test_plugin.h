#ifndef COMM_TESTING_TEST_PLUGIN_H_
#define COMM_TESTING_TEST_PLUGIN_H_

#include "comm/plugin.h"

namespace lockstep::comm {

enum class TestMemory { kHost, kCuda, kCudaDeferred };

// A test double for ranks that are threads of one process. It claims to take only `memory`, but all buffers are really
// the host's. It reduces in rank order, and fails ranks whose collectives don't match.
//
// It has no streams: with kCuda, starting a collective blocks until that has finished. With kCudaDeferred,
// which is GPU 1, it returns at once, and the result is there after a wait.
Plugin TestPlugin(TestMemory memory = TestMemory::kHost);

}  // namespace lockstep::comm

#endif  // COMM_TESTING_TEST_PLUGIN_H_
