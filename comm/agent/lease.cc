#include "comm/agent/lease.h"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "comm/wire/descriptor.h"

namespace lockstep::comm {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kBeat(100);

}  // namespace

LeaseState ReadNewestLease(const fs::path& folder) {
  LeaseState state;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (int64_t generation = 0; absl::SimpleAtoi(entry->path().filename().string(), &generation))
      state.generation = std::max(state.generation, generation);
  }
  state.held = state.generation > 0;  // Also if it has only just been made.
  const std::vector<std::string> lines =
      absl::StrSplit(ReadFile(folder / absl::StrCat(state.generation)).value_or(""), '\n');
  if (lines.size() < 5 || !absl::SimpleAtoi(lines[1], &state.beat)) return state;
  state.held = lines[0] == "held";
  if (int status = 0; absl::SimpleAtoi(lines[0], &status)) state.final_status = status;
  state.address = lines[2];
  state.job = lines[3];
  return state;
}

absl::StatusOr<std::unique_ptr<Lease>> Lease::Take(const fs::path& folder, LeaseState state) {
  RETURN_IF_ERROR(MakeFolders(folder));
  const fs::path file = folder / absl::StrCat(state.generation);
  if (!Descriptor(open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)).valid())
    return errno == EEXIST ? absl::AlreadyExistsError("another node leads.") : FileError("create", file);
  state.held = true;
  return std::unique_ptr<Lease>(new Lease(file, std::move(state)));
}

Lease::Lease(fs::path file, LeaseState state)
    : file_(std::move(file)), generation_(state.generation), state_(std::move(state)) {
  Write();
  renewer_ = std::thread([this] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    for (std::this_thread::sleep_for(kBeat); !ending_; std::this_thread::sleep_for(kBeat)) {
      ++state_.beat;
      Write();
    }
  });
}

Lease::~Lease() {
  ending_ = true;
  renewer_.join();
  state_.held = false;
  state_.final_status = final_status_;
  Write();
}

// In place, as NFS caches names for longer than contents. Closing a file sends it to the server, and opening it fetches
// it. A write that fails lets the lease run out.
void Lease::Write() const {
  const std::string status = state_.held ? "held" : state_.final_status ? absl::StrCat(*state_.final_status) : "left";
  const std::string text = absl::StrCat(status, "\n", state_.beat, "\n", state_.address, "\n", state_.job, "\n");
  const Descriptor file(open(file_.c_str(), O_WRONLY | O_CLOEXEC));
  [[maybe_unused]] const ssize_t written = write(file.get(), text.data(), text.size());
}

}  // namespace lockstep::comm
