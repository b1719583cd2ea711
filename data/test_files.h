#ifndef DATA_TEST_FILES_H_
#define DATA_TEST_FILES_H_

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/testing.h"
#include "base/text.h"

namespace lockstep::data {

inline std::string Content(const std::filesystem::path& path) { return ReadFile(path).value(); }

inline void Put(const std::filesystem::path& path, const std::string& content) {
  std::filesystem::create_directories(path.parent_path());
  std::filesystem::remove(path);
  ASSERT_TRUE(std::ofstream(path) << content) << path;
}

// A .npy file.
inline std::string Npy(const std::string& type, const std::string& shape, const std::string& values) {
  const std::string header = "{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + shape + "), }\n";
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header + values;
}

inline std::string FloatBytes(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

inline void RunIn(const std::filesystem::path& folder, const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the real tar and gzip are what users pack with.
  ASSERT_EQ(std::system(("cd " + ShellQuoted(folder.string()) + " && " + command).c_str()), 0) << command;
}

}  // namespace lockstep::data

#endif  // DATA_TEST_FILES_H_
