#ifndef TOOLS_CLI_LAUNCHER_SHARED_FOLDER_H_
#define TOOLS_CLI_LAUNCHER_SHARED_FOLDER_H_

#include <filesystem>
#include <optional>

#include "comm/agent/launch_plan.h"
#include "trainers/record/run_folder.h"

namespace lockstep::tools {

// Nothing if `run` is empty.
inline std::optional<comm::SharedFolder> SharedFolderOf(const std::filesystem::path& run) {
  if (run.empty()) return std::nullopt;
  return comm::SharedFolder{run / trainers::kLeaseFolder, [run] { return trainers::OustWriter(run); }};
}

}  // namespace lockstep::tools

#endif  // TOOLS_CLI_LAUNCHER_SHARED_FOLDER_H_
