#ifndef DATA_SOURCES_DOWNLOAD_H_
#define DATA_SOURCES_DOWNLOAD_H_

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "data/sources/http.h"

namespace lockstep::data {

// One file on a server: a compressed file, or an archive of several.
struct RemoteFile {
  std::string name;
  // The name and SHA-256 of each file that it unpacks to. Mirrors repack, so the packed bytes are not checked.
  std::map<std::string, std::string> contents;
};

// Puts those of the files' contents that `folder` lacks into it, unpacked, trying each mirror (the URL of a folder) in
// turn, and one that crawls again at the end, and showing progress on stderr. A file appears only when it is whole and
// checked. Processes that download into one folder take turns.
absl::Status Download(std::span<const RemoteFile> files, std::span<const std::string> mirrors,
                      const std::filesystem::path& folder, const HttpLimits& limits = {});

}  // namespace lockstep::data

#endif  // DATA_SOURCES_DOWNLOAD_H_
