#ifndef BASE_TESTING_H_
#define BASE_TESTING_H_

#include <cstdlib>
#include <filesystem>
#include <string>

#include "base/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace lockstep {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a failed Status or StatusOr whose message holds `text`.
MATCHER_P(FailsWith, text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << status;
  return !status.ok() && status.message().find(text) != std::string::npos;
}

// A new, empty folder that Bazel removes after the test.
inline std::filesystem::path ScratchFolder() {
  std::string name = testing::TempDir() + "scratch-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) std::abort();
  return name;
}

}  // namespace lockstep

#define ASSERT_OK(...) ASSERT_EQ(::lockstep::StatusOf(__VA_ARGS__), absl::OkStatus())
#define EXPECT_OK(...) EXPECT_EQ(::lockstep::StatusOf(__VA_ARGS__), absl::OkStatus())
#define LOCKSTEP_ASSERT_OK_AND_ASSIGN(result, target, ...) \
  auto result = (__VA_ARGS__);                             \
  ASSERT_OK(result);                                       \
  target = *std::move(result)
#define ASSERT_OK_AND_ASSIGN(target, ...) \
  LOCKSTEP_ASSERT_OK_AND_ASSIGN(LOCKSTEP_JOIN(result_, __LINE__), target, __VA_ARGS__)

#endif  // BASE_TESTING_H_
