#include "comm/launch/ancestry.h"

#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"

namespace lockstep::comm {
namespace {

// Fields of /proc/PID/stat, numbered as in proc(5).
enum StatField { kState = 3, kParent = 4, kTerminal = 7, kStartTime = 22 };

// 0 if the process is gone or hidden.
int64_t Stat(pid_t process, StatField field) {
  const std::string stat = ReadFile(absl::StrCat("/proc/", process, "/stat")).value_or("");
  // The name before it is in brackets, and may hold anything.
  const std::vector<std::string> fields = absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
  return field - kState < std::ssize(fields) ? strtoll(fields[field - kState].c_str(), nullptr, 10) : 0;
}

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> InitialVariables(pid_t process) {
  ASSIGN_OR_RETURN(const std::string block, ReadFile(absl::StrCat("/proc/", process, "/environ")));
  std::map<std::string, std::string> variables;
  for (const std::string_view entry : absl::StrSplit(block, '\0', absl::SkipEmpty())) {
    variables.insert(std::pair<std::string, std::string>(absl::StrSplit(entry, absl::MaxSplits('=', 1))));
  }
  return variables;
}

std::string LauncherThatSet(const std::string& variable) {
  pid_t ancestor = getppid();
  for (auto variables = InitialVariables(ancestor); variables.ok() && variables->contains(variable);
       variables = InitialVariables(ancestor)) {
    ancestor = static_cast<pid_t>(Stat(ancestor, kParent));
  }
  return absl::StrCat(ancestor, ".", Stat(ancestor, kStartTime));
}

bool TypedInAShell() { return Stat(getpid(), kTerminal) != 0 && getpgrp() != getsid(0); }

}  // namespace lockstep::comm
