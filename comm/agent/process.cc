#include "comm/agent/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "base/files.h"
#include "base/status.h"

namespace lockstep::comm {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Between fork and exec, so it allocates nothing.
void Prepare(const Process::Options& options, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, options.signal_if_orphaned);
  if (getppid() != parent) _exit(1);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int number : options.blocked_signals) sigaddset(&blocked, number);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  if (!options.log) return;
  setsid();
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(*options.log, STDOUT_FILENO);
  dup2(*options.log, STDERR_FILENO);
}

}  // namespace

absl::StatusOr<Pipe> Pipe::Open(int flags) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | flags) != 0) return FileError("open", "a pipe");
  return Pipe{Descriptor(ends[0]), Descriptor(ends[1])};
}

absl::StatusOr<Process> Process::Start(const Options& options) {
  std::vector<std::string> arguments = options.argv;
  std::vector<std::string> settings;
  for (const auto& [name, value] : options.variables) settings.push_back(name + "=" + value);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(settings);
  ASSIGN_OR_RETURN(Pipe failure, Pipe::Open());

  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return FileError("start", options.program);
  if (pid == 0) {
    Prepare(options, parent);
    execvpe(options.program.c_str(), argv.data(), envp.data());
    _exit(write(failure.writer.get(), &errno, sizeof(errno)) > 0 ? 127 : 126);
  }
  Process process(pid);
  failure.writer.Close();
  if (int error = 0; TEMP_FAILURE_RETRY(read(failure.reader.get(), &error, sizeof(error))) > 0) {
    errno = error;
    return FileError("start", options.program);
  }
  return process;
}

Process::Process(Process&& other) noexcept
    : pid_(other.pid_), suspended_(other.suspended_), wait_status_(std::exchange(other.wait_status_, 0)) {}

Process::~Process() {
  if (!Running()) return;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

bool Process::Running() {
  for (int status = 0; !wait_status_ && waitpid(pid_, &status, WNOHANG | WUNTRACED | WCONTINUED) == pid_;) {
    suspended_ = WIFSTOPPED(status);
    if (WIFEXITED(status) || WIFSIGNALED(status)) wait_status_ = status;
  }
  return !wait_status_;
}

bool Process::WaitFor(double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (Running() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return !Running();
}

void Process::Signal(int number) {
  if (Running()) kill(pid_, number);
}

std::optional<int> Process::exit_status() const {
  return wait_status_ && WIFEXITED(*wait_status_) ? std::optional(WEXITSTATUS(*wait_status_)) : std::nullopt;
}

std::optional<int> Process::fatal_signal() const {
  return wait_status_ && WIFSIGNALED(*wait_status_) ? std::optional(WTERMSIG(*wait_status_)) : std::nullopt;
}

}  // namespace lockstep::comm
