#ifndef DATA_SOURCES_CATALOG_H_
#define DATA_SOURCES_CATALOG_H_

#include <span>
#include <string>
#include <vector>

#include "data/sources/download.h"

namespace lockstep::data {

// A published data set that Lockstep can download.
struct PublicDataset {
  enum class Format { kIdx, kCifar };

  std::string name;
  Format format;
  std::vector<std::string> folder_names;  // What people call its folder: in lower case, letters and digits only.
  std::vector<std::string> class_names;
  std::string digest;  // ContentDigest of the official files.
  std::vector<std::string> mirrors;
  std::vector<RemoteFile> files;
};

std::span<const PublicDataset> Catalog();

// Null if there is none of that name.
const PublicDataset* FindInCatalog(std::string_view name);

}  // namespace lockstep::data

#endif  // DATA_SOURCES_CATALOG_H_
