#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "data/load.h"
#include "experiments/config/config_file.h"
#include "experiments/run/inputs.h"
#include "experiments/run/request.h"
#include "tools/cli/commands.h"
#include "tools/cli/setting_flags.h"

namespace lockstep::tools {
namespace {

absl::StatusOr<int> Fetch(const Arguments& arguments) {
  if (arguments.positional.empty()) return Invalid("name an experiment's TOML file, or a data set such as mnist.");
  for (const std::string& what : arguments.positional) {
    experiments::Request request{.flags = GivenSettings(arguments)};
    if (what.find_first_of("./") != std::string::npos || experiments::FindExperiment(what) != what) {
      request.file = what;
    } else {
      request.flags["dataset"] = what;
    }
    ASSIGN_OR_RETURN(const Config config, experiments::NewConfig(request));
    const absl::StatusOr<std::filesystem::path> location = data::FetchDataset(experiments::DatasetOptionsOf(config));
    if (absl::IsUnavailable(location.status())) {  // Another try may work.
      PrintError(location.status().message());
      return 1;
    }
    RETURN_IF_ERROR(location.status());
    absl::PrintF("%s is ready: %s\n", config.dataset, location->string());
  }
  return 0;
}

}  // namespace

Command FetchCommand() {
  std::vector<Flag> flags = SettingFlags({"data_dir"});
  flags[0].help = "Where to put it; else LOCKSTEP_DATA, else the cache";
  return {.name = "fetch",
          .summary = "Download an experiment's data, for nodes that are offline",
          .positional_name = "FILE.toml|DATASET...",
          .positional_help = "an experiment, or mnist, fashion-mnist or cifar10.",
          .flags = std::move(flags),
          .footer = "Example:\n  lockstep fetch experiments/resnet50_4gpu.toml --data-dir=/scratch/data",
          .run = Fetch,
          .error_status = 2};
}

}  // namespace lockstep::tools
