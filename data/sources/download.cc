#include "data/sources/download.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "data/formats/unpack.h"
#include "data/sources/folder.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;
using std::chrono::steady_clock;

// One line that is redrawn on a terminal; a line every few seconds elsewhere.
class Progress {
 public:
  explicit Progress(std::string_view url) { absl::FPrintF(stderr, "Downloading %s\n", url); }
  ~Progress() {
    if (drawn_ && terminal_) std::fputs("\r\33[K", stderr);
  }

  void Show(int64_t bytes, int64_t total) {
    if (steady_clock::now() - shown_ < milliseconds(terminal_ ? 100 : 5000)) return;
    shown_ = steady_clock::now();
    drawn_ = true;
    const std::string share =
        total > 0 ? absl::StrFormat(" of %.1f MB (%d%%)", total / 1e6, 100 * bytes / total) : " MB";
    absl::FPrintF(stderr, "  %.1f%s%s", bytes / 1e6, share, terminal_ ? "\33[K\r" : "\n");
  }

 private:
  bool terminal_ = isatty(STDERR_FILENO) == 1;
  bool drawn_ = false;
  steady_clock::time_point shown_ = steady_clock::now();
};

absl::StatusOr<Members> FetchChecked(const RemoteFile& file, const std::string& url, const HttpLimits& limits) {
  Progress progress(url);
  ASSIGN_OR_RETURN(std::string body,
                   HttpGet(url, limits, [&](int64_t bytes, int64_t total) { progress.Show(bytes, total); }));
  const SizeLimit limit(1, 2 * limits.max_bytes);
  ASSIGN_OR_RETURN(const Blob blob, Decompress(OwnedBlob("the reply", std::move(body)), limit));
  Members members = {{file.contents.begin()->first, blob}};
  if (file.contents.size() > 1) {
    ASSIGN_OR_RETURN(
        members,
        ReadArchive(blob, [&](std::string_view name) { return file.contents.contains(std::string(name)); }, limit));
  }
  for (const auto& [name, sha256] : file.contents) {
    if (!members.contains(name)) return Invalid("the archive has no ", name);
    if (Sha256Of(members[name].bytes) != sha256)
      return WrongFormat(members[name], absl::StrCat("the ", name, " with sha256 ", sha256));
  }
  return members;
}

absl::StatusOr<Members> FetchFromAnyMirror(const RemoteFile& file, std::span<const std::string> mirrors,
                                           const HttpLimits& limits) {
  struct Attempt {
    std::string url;
    bool patient;
  };
  std::vector<Attempt> attempts;
  for (const std::string& mirror : mirrors)
    attempts.push_back({absl::StrCat(absl::StripSuffix(mirror, "/"), "/", file.name), mirrors.size() == 1});
  std::string causes;
  for (size_t i = 0; i < attempts.size(); ++i) {
    const auto [url, patient] = attempts[i];
    HttpLimits own = limits;
    if (patient) own.most_seconds = 0;
    absl::StatusOr<Members> members = FetchChecked(file, url, own);
    if (members.ok()) return members;
    absl::StrAppend(&causes, "\n  ", url, ": ", members.status().message());
    if (!absl::IsDeadlineExceeded(members.status())) continue;
    PrintNote(absl::StrCat("leaving ", url, " for last: ", members.status().message(), "."));
    attempts.push_back({url, true});  // The user's own link may be what is slow.
  }
  return absl::UnavailableError(absl::StrCat("can't download ", file.name, ":", causes));
}

// Returns false on a file system that has no locks. As files are renamed into place, that only costs a second download.
bool WaitForTurn(int lock, const fs::path& folder) {
  if (flock(lock, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) return false;
  PrintNote(absl::StrCat("waiting for another process, which is downloading into ", folder.string(), "."));
  return TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) == 0;
}

// Removes what a killed process had begun to write.
void RemoveLeftovers(const RemoteFile& file, const fs::path& folder) {
  for (const std::string& entry : ListFolder(folder).value_or(std::vector<std::string>())) {
    for (const auto& [name, sha256] : file.contents) {
      if (entry.starts_with(name + ".") && entry.ends_with(".part")) unlink((folder / entry).c_str());
    }
  }
}

}  // namespace

absl::Status Download(std::span<const RemoteFile> files, std::span<const std::string> mirrors, const fs::path& folder,
                      const HttpLimits& limits) {
  RETURN_IF_ERROR(MakeFolders(folder));
  const int lock = open((folder / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock < 0) return FileError("write into", folder);
  const absl::Cleanup unlocker = [lock] { close(lock); };
  const bool alone = WaitForTurn(lock, folder);
  for (const RemoteFile& file : files) {
    if (alone) RemoveLeftovers(file, folder);
    if (std::ranges::all_of(file.contents, [&](const auto& content) { return IsFile(folder / content.first); }))
      continue;
    ASSIGN_OR_RETURN(const Members members, FetchFromAnyMirror(file, mirrors, limits));
    for (const auto& [name, blob] : members) {
      if (!IsFile(folder / name)) RETURN_IF_ERROR(WriteFileAtomically(folder / name, blob.bytes));
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data
