// A store in a folder, one file a key, for processes on one host.
#ifndef LOCKSTEP_COMM_PLUGINS_CONFORMANCE_FILE_STORE_H_
#define LOCKSTEP_COMM_PLUGINS_CONFORMANCE_FILE_STORE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "comm/abi/lockstep_comm.h"

namespace lockstep::conformance {

class FileStore {
 public:
  // Files are named `prefix` and then the key, in hexadecimal.
  explicit FileStore(std::string prefix) : prefix_(std::move(prefix)) {}

  bool Set(std::string_view key, std::string_view value = {}) const;
  std::optional<std::string> Get(std::string_view key, int64_t timeout_ms) const;

  // Valid while this object is.
  LockstepStore Callbacks();

 private:
  std::string PathOf(std::string_view key) const;

  std::string prefix_;
};

}  // namespace lockstep::conformance

#endif  // LOCKSTEP_COMM_PLUGINS_CONFORMANCE_FILE_STORE_H_
