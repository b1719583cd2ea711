#include "tools/cli/child_command.h"

#include <fcntl.h>

#include <cstdlib>

#include "base/files.h"
#include "base/status.h"
#include "comm/agent/signal_queue.h"

namespace lockstep::tools {

namespace fs = std::filesystem;

absl::StatusOr<TemporaryFolder> TemporaryFolder::Make(const std::string& prefix) {
  std::error_code ignored;
  std::string path = fs::absolute(fs::temp_directory_path(ignored) / (prefix + "XXXXXX"), ignored);
  if (mkdtemp(path.data()) == nullptr) return FileError("create the folder", path);
  return TemporaryFolder(path);
}

TemporaryFolder::~TemporaryFolder() {
  if (std::error_code ignored; !path_.empty()) fs::remove_all(path_, ignored);
}

absl::StatusOr<int> RunToItsEnd(const comm::Process::Options& options) {
  ASSIGN_OR_RETURN(comm::Pipe pipe, comm::Pipe::Open(O_NONBLOCK));
  comm::SignalQueue signals(std::move(pipe));
  ASSIGN_OR_RETURN(comm::Process process, comm::Process::Start(options));
  int stop = 0;
  while (process.Running()) {
    const std::optional<comm::SignalQueue::Signal> signal = signals.Wait(1);
    if (signal) stop = signal->number;
    if (signal && (!signal->from_terminal || options.log)) process.Signal(stop);
  }
  return stop;
}

}  // namespace lockstep::tools
