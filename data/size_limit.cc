#include "data/size_limit.h"

#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/files.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

std::string InGibibytes(double bytes) { return absl::StrFormat("%.2f GiB", bytes / (1 << 30)); }

}  // namespace

int64_t MachineMemory(const fs::path& root) {
  int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const std::string groups = ReadFile(root / "proc/self/cgroup").value_or("");
  for (const std::string_view line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const char* file = fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";  // Version 2, version 1.
    for (fs::path group = fs::path(fields[2]).relative_path();; group = group.parent_path()) {
      const std::string text = ReadFile(root / "sys/fs/cgroup" / fields[1] / group / file).value_or("");
      if (int64_t limit = 0; absl::SimpleAtoi(text, &limit)) memory = std::min(memory, limit);
      if (group.empty()) break;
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
