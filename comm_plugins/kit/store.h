// The host's store, with one deadline for a whole rendezvous.
#ifndef LOCKSTEP_COMM_PLUGINS_KIT_STORE_H_
#define LOCKSTEP_COMM_PLUGINS_KIT_STORE_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/kit/status.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::plugin {

class Store {
 public:
  Store(const LockstepStore& store, Clock::time_point deadline) : store_(store), deadline_(deadline) {}

  Status Set(const std::string& key, std::span<const char> value) const {
    LockstepError error = {};
    const LockstepCode code =
        store_.set(store_.context, key.c_str(), value.data(), value.size(), MillisecondsUntil(deadline_), &error);
    return {code, error.message};
  }

  // Waits for the key.
  Status Get(const std::string& key, std::vector<char>& value) const {
    for (uint64_t size = 4096;;) {
      const uint64_t capacity = size;
      value.resize(capacity);
      LockstepError error = {};
      const LockstepCode code =
          store_.get(store_.context, key.c_str(), value.data(), capacity, &size, MillisecondsUntil(deadline_), &error);
      if (code != LOCKSTEP_OK) return {code, error.message};
      value.resize(size);
      if (size <= capacity) return {};
    }
  }

 private:
  const LockstepStore& store_;
  Clock::time_point deadline_;
};

}  // namespace lockstep::plugin

#endif  // LOCKSTEP_COMM_PLUGINS_KIT_STORE_H_
