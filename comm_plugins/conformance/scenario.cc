#include "comm_plugins/conformance/scenario.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <optional>
#include <sstream>
#include <vector>

#include "comm_plugins/conformance/checks.h"
#include "comm_plugins/conformance/file_store.h"
#include "comm_plugins/kit/waiting.h"

namespace lockstep::conformance {
namespace {

// Tells a launched process its scenario and job.
constexpr char kPartVariable[] = "LOCKSTEP_CONFORMANCE_PART";

void CheckCollectives(Rank& self) {
  self.Prepare();
  self.comm = self.Create("first", self.Config());
  CheckResults(self);
  CheckBehaviour(self);
  self.Begin("destroy and shutdown");
  self.api.destroy(self.comm);
  self.Expect(LOCKSTEP_OK, "shutdown", self.api.shutdown);
}

constexpr Scenario kScenarios[] = {
    {"collectives", 1, CheckCollectives, true},       {"collectives", 2, CheckCollectives, true},
    {"collectives", 3, CheckCollectives, true},       {"collectives", 4, CheckCollectives, true},
    {"abort during a wait", 2, CheckAbortOfWait},     {"abort during a blocking call", 2, CheckAbortOfBlockingCall},
    {"a peer that dies", 2, CheckDeadPeer},           {"a peer that freezes", 2, CheckFrozenPeer},
    {"a peer that never comes", 2, CheckMissingPeer}, {"a world that is smaller than promised", 1, CheckLoneProcess},
};

[[noreturn]] void PlayPart(const Plugin& plugin, const Job& job, const Scenario& scenario, int rank) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Rank self(plugin, job, rank);
  scenario.check(self);
  BoardOf(job).Set(ResultKey(rank), kPassed);
  if (scenario.exits) std::exit(0);
  // Leaving now would be news to the ranks that are still being checked.
  std::this_thread::sleep_for(std::chrono::milliseconds(job.timeout_ms));
  _exit(0);
}

[[noreturn]] void ExecLauncher(const Plugin& plugin, const Job& job, const Scenario& scenario) {
  std::ostringstream part;
  part << &scenario - kScenarios << ' ' << job.cuda << ' ' << job.timeout_ms << ' ' << job.folder;
  setenv(kPartVariable, part.str().c_str(), 1);
  // For Open MPI 5 and 4. They are variables, not flags, so that other launchers ignore them.
  const char* const settings[][2] = {
      {"HOME", job.folder.c_str()},
      {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
      {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
      {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
      {"PRTE_MCA_hwloc_default_binding_policy", "none"},
      {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
      {"OMPI_MCA_hwloc_base_binding_policy", "none"},
      {"OMPI_MCA_btl_sm_backing_directory", job.folder.c_str()},
      {"OMPI_MCA_btl_vader_backing_directory", job.folder.c_str()},
  };
  for (const auto& [name, value] : settings) setenv(name, value, 0);
  char program[PATH_MAX] = {};
  const char* const launcher = plugin.table->describe()->launcher;
  if (readlink("/proc/self/exe", program, sizeof program - 1) > 0) {
    execlp(launcher, launcher, "-n", std::to_string(job.size).c_str(), program, plugin.path.c_str(), nullptr);
  }
  std::perror(launcher);
  _exit(127);
}

// The processes of one scenario. None of them, and none of their descendants, outlives this object.
class Processes {
 public:
  Processes() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

  ~Processes() {
    for (const pid_t pid : running_) kill(pid, SIGKILL);
    while (wait(nullptr) > 0) {
    }
  }

  void Spawn(const Job& job, const std::function<void()>& body) {
    std::fflush(nullptr);
    const pid_t pid = fork();
    if (pid < 0) failure_ = "can't fork";
    if (pid > 0) running_.push_back(pid);
    if (pid != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int log = open((job.folder + "/log").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    // Killed processes can't remove their own files.
    setenv("TMPDIR", job.folder.c_str(), 1);
    body();
  }

  // Returns whether any is still running.
  bool Reap() {
    std::erase_if(running_, [&](pid_t pid) {
      int status = 0;
      if (waitpid(pid, &status, WNOHANG) != pid) return false;
      if (WIFSIGNALED(status))
        failure_ = std::string("a process was ended by a signal: ") + strsignal(WTERMSIG(status));
      if (WEXITSTATUS(status) != 0) failure_ = "a process exited with status " + std::to_string(WEXITSTATUS(status));
      return true;
    });
    return !running_.empty();
  }

  const std::string& failure() const { return failure_; }

 private:
  std::vector<pid_t> running_;
  std::string failure_;
};

std::string AwaitVerdict(Processes& processes, const Job& job, const Scenario& scenario) {
  const FileStore board = BoardOf(job);
  for (const auto deadline = plugin::DeadlineIn(job.timeout_ms); plugin::Clock::now() < deadline; usleep(10000)) {
    const bool running = processes.Reap();
    int passed = 0;
    std::string problems;
    for (int rank = 0; rank < job.size; ++rank) {
      const std::optional<std::string> result = board.Get(ResultKey(rank), 0);
      passed += result == kPassed;
      if (result && result != kPassed)
        problems += (problems.empty() ? "rank " : "\nrank ") + std::to_string(rank) + ": " + *result;
    }
    if (!problems.empty()) return problems;
    if (!processes.failure().empty()) return processes.failure();
    if (passed == job.size && !(scenario.exits && running)) return "";
    if (!running) return "the processes exited before they had finished";
  }
  return "still running after " + std::to_string(job.timeout_ms / 1000) + " s";
}

std::string LastSteps(const Job& job) {
  std::string steps;
  for (int rank = 0; rank < job.size; ++rank) {
    std::ifstream file(job.folder + "/steps-" + std::to_string(rank));
    std::string last = "starting";
    for (std::string line; std::getline(file, line);) last = line;
    steps += "\nrank " + std::to_string(rank) + " was at: " + last;
  }
  return steps;
}

}  // namespace

std::span<const Scenario> Scenarios() { return kScenarios; }

std::string Play(const Plugin& plugin, const Job& job, const Scenario& scenario) {
  Processes processes;
  if (*plugin.table->describe()->launcher != '\0' && job.size > 1) {
    processes.Spawn(job, [&] { ExecLauncher(plugin, job, scenario); });
  } else {
    for (int rank = 0; rank < job.size; ++rank) processes.Spawn(job, [&] { PlayPart(plugin, job, scenario, rank); });
  }
  const std::string problem = AwaitVerdict(processes, job, scenario);
  if (problem.empty()) return "";
  std::ostringstream log;
  log << std::ifstream(job.folder + "/log").rdbuf();
  return problem + LastSteps(job) + "\n" + log.str();
}

void PlayPartIfLaunched(const Plugin& plugin) {
  const char* const variable = std::getenv(kPartVariable);
  if (variable == nullptr) return;
  std::istringstream part(variable);
  size_t index = 0;
  Job job = {};
  std::getline(part >> index >> job.cuda >> job.timeout_ms >> std::ws, job.folder, '\0');
  job.size = kScenarios[index].size;
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(name)) PlayPart(plugin, job, kScenarios[index], std::strtol(rank, nullptr, 10));
  }
  std::fputs("the launcher set none of OMPI_COMM_WORLD_RANK, PMIX_RANK and PMI_RANK\n", stderr);
  std::exit(1);
}

}  // namespace lockstep::conformance
