#include "data/size_limit.h"

#include <unistd.h>

#include <algorithm>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/cgroups.h"
#include "base/files.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

std::string InGibibytes(double bytes) { return absl::StrFormat("%.2f GiB", bytes / (1 << 30)); }

}  // namespace

int64_t MachineMemory(const fs::path& root) {
  int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : CgroupFolders("memory", root)) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {  // Version 2, version 1.
      if (int64_t limit = 0; absl::SimpleAtoi(ReadFile(group / file).value_or(""), &limit))
        memory = std::min(memory, limit);
    }
  }
  return memory;
}

absl::Status SizeLimit::Check(std::string_view what, double bytes) const {
  if (bytes <= kMaxDatasetBytes && bytes * processes_ <= memory_) return absl::OkStatus();
  const std::string need = absl::StrCat(what, " needs at least ", InGibibytes(bytes), " of memory");
  if (bytes > kMaxDatasetBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(need, ", and the limit for a data set is ", kMaxDatasetBytes >> 30,
                                                     " GiB.\nUse fewer or smaller images."));
  }
  const bool shared = processes_ > 1;
  return absl::ResourceExhaustedError(absl::StrCat(
      need, shared ? absl::StrCat(" in each of ", processes_, " processes") : "", ", and this machine or job has ",
      InGibibytes(memory_), ".\nUse fewer or smaller images", shared ? ", or fewer processes." : "."));
}

}  // namespace lockstep::data
