#include "comm_plugins/conformance/file_store.h"

#include <cstdio>
#include <fstream>
#include <iterator>

#include "comm_plugins/kit/waiting.h"

namespace lockstep::conformance {

std::string FileStore::PathOf(std::string_view key) const {
  std::string path = prefix_;
  for (const unsigned char letter : key) {
    char digits[3];
    std::snprintf(digits, sizeof digits, "%02x", letter);
    path += digits;
  }
  return path;
}

bool FileStore::Set(std::string_view key, std::string_view value) const {
  const std::string path = PathOf(key);
  const std::string part = path + ".part";
  return (std::ofstream(part) << value << std::flush) && std::rename(part.c_str(), path.c_str()) == 0;
}

std::optional<std::string> FileStore::Get(std::string_view key, int64_t timeout_ms) const {
  const plugin::Clock::time_point deadline = plugin::DeadlineIn(timeout_ms);
  const std::string path = PathOf(key);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (std::ifstream file(path); file) return std::string(std::istreambuf_iterator<char>(file), {});
    if (plugin::Clock::now() >= deadline) return std::nullopt;
  }
}

LockstepStore FileStore::Callbacks() {
  const auto set = [](void* self, const char* key, const void* value, uint64_t size, int64_t,
                      LockstepError* error) -> LockstepCode {
    if (static_cast<FileStore*>(self)->Set(key, {static_cast<const char*>(value), size})) return LOCKSTEP_OK;
    std::snprintf(error->message, sizeof error->message, "can't write the store's key '%s'.", key);
    return LOCKSTEP_FAILED;
  };
  const auto get = [](void* self, const char* key, void* value, uint64_t capacity, uint64_t* size, int64_t timeout_ms,
                      LockstepError* error) -> LockstepCode {
    const std::optional<std::string> found = static_cast<FileStore*>(self)->Get(key, timeout_ms);
    if (!found) {
      std::snprintf(error->message, sizeof error->message, "no rank set the store's key '%s' in time.", key);
      return LOCKSTEP_TIMED_OUT;
    }
    found->copy(static_cast<char*>(value), capacity);
    *size = found->size();
    return LOCKSTEP_OK;
  };
  return {sizeof(LockstepStore), this, set, get};
}

}  // namespace lockstep::conformance
