#include "tests/program.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iterator>

#include "base/files.h"
#include "base/sha256.h"
#include "base/testing.h"
#include "base/text.h"
#include "experiments/run/run_record.h"

namespace lockstep::tools {

namespace fs = std::filesystem;

Program::Program(const Words& words, const fs::path& folder, const std::function<void()>& in_child)
    : log_(ScratchFolder() / "log") {
  // Orphans become this process's children, where Wait finds them.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const std::string program = fs::absolute("tools/lockstep");
  pid_ = fork();
  if (pid_ != 0) return;
  setpgid(0, 0);
  const int log = open(log_.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  setenv("LOCKSTEP_DATA", log_.parent_path().c_str(), 1);
  std::vector<char*> argv = {const_cast<char*>(program.c_str())};
  for (const std::string& word : words) {
    char* text = const_cast<char*>(word.c_str());
    argv.size() == 1 && word[0] != '-' && word.find('=') != std::string::npos ? void(putenv(text))
                                                                              : argv.push_back(text);
  }
  argv.push_back(nullptr);
  if (in_child) in_child();
  if (chdir(folder.c_str()) == 0) execv(argv[0], argv.data());
  _exit(127);
}

std::vector<pid_t> Program::Children() const {
  std::vector<pid_t> children;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    const std::string stat = ReadFile(entry.path() / "stat").value_or("");
    const size_t name_end = stat.find("(lockstep) ");
    if (name_end != std::string::npos && std::stoi(stat.substr(name_end + 13)) == pid_)
      children.push_back(std::stoi(stat));
  }
  return children;
}

bool Program::RunsUntil(const std::function<bool()>& condition) const {
  for (siginfo_t ended = {}; !condition(); usleep(1000)) {
    if (waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid != 0) return false;
  }
  return true;
}

Outcome Program::Wait() const {
  int status = 0;
  waitpid(pid_, &status, 0);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (waitpid(-pid_, nullptr, WNOHANG) >= 0 && std::chrono::steady_clock::now() < deadline) usleep(1000);
  EXPECT_LT(waitpid(-pid_, nullptr, WNOHANG), 0) << "a process was left behind";
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), ReadFile(log_).value_or("")};
}

Outcome Lockstep(const Words& words, const fs::path& folder) { return Program(words, folder).Wait(); }

fs::path FolderWithExperiment(const std::string& settings) {
  const fs::path folder = ScratchFolder();
  const std::string epochs = settings.find("\nepochs") == std::string::npos ? "epochs = 2\n" : "";
  EXPECT_OK(WriteFileAtomically(folder / "experiment.toml", "dataset = 'fashion-mnist-sample'\n" + epochs + settings));
  return folder;
}

Words Plugins() { return {"gloo", "mpi", "shm"}; }

int64_t CountLines(const fs::path& file) { return std::ranges::count(ReadFile(file).value_or(""), '\n'); }

std::string ResultOf(const fs::path& run) {
  const absl::StatusOr<experiments::RunRecord> record = experiments::ReadRun(run);
  if (!record.ok() || record->summary.status != "finished") {
    ADD_FAILURE() << run << " is not a finished run. " << record.status();
    return run;
  }
  EXPECT_EQ(Sha256Of(ReadFile(run / trainers::kWeightsFile).value_or("")), record->summary.weights_sha256);
  std::string result =
      absl::StrCat(record->summary.weights_sha256, " ", Sha256Of(ReadFile(run / trainers::kStepsFile).value_or("")));
  for (const experiments::EpochRecord& epoch : record->epochs) {
    absl::StrAppend(&result, "\n", epoch.epoch, " ", epoch.steps, " ", ExactText(epoch.loss), " ",
                    ExactText(epoch.test_loss.value_or(-1)), " ", ExactText(epoch.test_accuracy.value_or(-1)));
  }
  return result;
}

}  // namespace lockstep::tools
