#include "tools/cli/study/study_command.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/plugin.h"
#include "comm/wire/descriptor.h"
#include "experiments/study/folder.h"
#include "tools/cli/compare/reporting.h"
#include "tools/cli/machine.h"
#include "tools/cli/setting_flags.h"
#include "tools/cli/study/peers.h"
#include "tools/cli/study/runner.h"
#include "trainers/settings/settings.h"

namespace lockstep::tools {
namespace {

namespace fs = std::filesystem;
using study::PlannedRun;
using study::Study;

absl::StatusOr<Study> RequestedStudy(const Arguments& arguments) {
  if (arguments.positional.size() != 1)
    return Invalid("`lockstep study` takes one study's TOML file.\nexperiments/quickstart.toml is an example.");
  if (arguments.Last("out") == "") return Invalid("--out needs a path.");
  ASSIGN_OR_RETURN(Study study, study::ReadStudy(arguments.positional.front()));
  if (const std::optional<std::string> list = arguments.Last("seeds")) {
    if (arguments.Last("seed")) return Invalid("both --seed and --seeds are given.\nUse one.");
    const absl::StatusOr<std::vector<int64_t>> seeds = study::ParseSeeds(absl::StrSplit(*list, ','));
    RETURN_IF_ERROR(Prefixed(seeds.status(), "--seeds: "));
    for (study::Variant& variant : study.variants) variant.seeds = *seeds;
  }
  RETURN_IF_ERROR(study::ApplyFlags(GivenSettings(arguments), study));
  if (const std::optional<std::string> warning = study::CloseSeedsWarning(study)) study.notes.push_back(*warning);
  return study;
}

absl::Status RequireSameStudy(comm::Job& peers, const Study& study) {
  std::map<std::string, std::string> facts = {{"the number of variants", absl::StrCat(study.variants.size())}};
  for (const Setting& setting : Settings()) {
    // Paths may differ between hosts. Each run compares what they lead to.
    if (setting.role == Role::kLocal || setting.key == "model" || setting.key == "init" || setting.key == "comm")
      continue;
    for (const study::Variant& variant : study.variants) {
      std::string& values = facts[setting.key];
      absl::StrAppend(&values, values.empty() ? "" : ", ",
                      setting.key == "seed" ? absl::StrJoin(variant.seeds, " ") : setting.Text(variant.config));
    }
  }
  for (const study::Variant& variant : study.variants) {
    for (const auto& [key, value] : variant.program.values) absl::StrAppend(&facts["{" + key + "}"], value, " ");
  }
  return peers.RequireSame(facts);
}

absl::Status CheckPlugin(const Config& config) {
  if (config.comm == "auto") return absl::OkStatus();
  ASSIGN_OR_RETURN(const comm::Plugin plugin, comm::Plugin::Load(config.comm));
  if (plugin.info().host_memory || !SurveyMachine(config).survey.gpus.empty()) return absl::OkStatus();
  return Invalid("the ", plugin.info().name,
                 " plugin carries only GPU memory, and this run has no GPU.\nChoose another with --comm.");
}

// Before the first run, so that a study doesn't find out hours in.
absl::Status KeepWhatCanRun(comm::Job& peers, Study& study) {
  std::vector<study::Variant> kept;
  for (const study::Variant& variant : study.variants) {
    const absl::Status usable = peers.Agree(CheckPlugin(variant.config));
    if (usable.ok()) {
      kept.push_back(variant);
    } else if (variant.optional) {
      study.notes.push_back(
          absl::StrCat("Left out ", variant.name, ": ", usable.message().substr(0, usable.message().find('\n'))));
    } else {
      return usable;
    }
  }
  if (kept.empty()) return Invalid("no variant's plugin can run here.\n`lockstep doctor` says which can.");
  study.variants = std::move(kept);
  return absl::OkStatus();
}

// Returns a lock on the folder.
absl::StatusOr<comm::Descriptor> OpenFolder(const fs::path& folder, const Study& study,
                                            const std::vector<PlannedRun>& plan) {
  if (const absl::Status made = MakeFolders(folder); !made.ok())
    return Invalid(made.message(), "\nChoose another --out.");
  comm::Descriptor lock(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  // Some file systems have no locks, and then only each run's own guard is left.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return Invalid("another study is running in ", folder.string(), ".\nWait for it, or choose another --out.");
  }
  RETURN_IF_ERROR(study::CheckFolder(folder, plan));
  RETURN_IF_ERROR(study::WritePlan(folder, study, plan));
  printf("%s: %s of %s, in %s\n", study.name.c_str(), Counted(std::ssize(plan), "run").c_str(),
         Counted(std::ssize(study.variants), "variant").c_str(), folder.c_str());
  for (const std::string& note : study.notes) PrintNote(note);
  return lock;
}

std::vector<std::string> GivenClusterFlags(const Arguments& arguments) {
  std::vector<std::string> flags;
  for (const Flag& flag : ClusterFlags()) {
    if (const std::optional<std::string> value = arguments.Last(flag.name))
      flags.push_back(absl::StrCat("--", flag.name, "=", *value));
  }
  return flags;
}

absl::Status Conclude(const fs::path& folder, const RunnerOutcome& outcome, ReportOptions options) {
  if (outcome.stop_signal != 0) {
    PrintNote("the study was stopped. The same command goes on from here.");
    return absl::OkStatus();
  }
  absl::StatusOr<study::Results> read = study::ReadResults(folder);
  if (!read.ok()) return outcome.all_refused ? read.status() : absl::AbortedError(read.status().message());
  study::Results results = *std::move(read);
  if (options.title.empty()) options.title = results.name;
  RETURN_IF_ERROR(Report(std::move(results.variants), results.warnings, options, folder));
  if (outcome.failed.empty()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(Counted(std::ssize(outcome.failed), "run"),
                                         " failed: ", absl::StrJoin(outcome.failed, ", "),
                                         ".\nThe report has the others. The same command tries these again."));
}

absl::StatusOr<int> RunStudy(const Arguments& arguments) {
  ASSIGN_OR_RETURN(Study study, RequestedStudy(arguments));
  ASSIGN_OR_RETURN(const ReportOptions report_options, ParseReportOptions(arguments));
  ASSIGN_OR_RETURN(const comm::Cluster cluster, ParseCluster(arguments));
  const Config shared = study.variants.front().config;
  ASSIGN_OR_RETURN(const std::unique_ptr<comm::Job> peers, JoinPeers(cluster, JobOptionsOf(shared)));
  RETURN_IF_ERROR(RequireSameStudy(*peers, study));
  RETURN_IF_ERROR(KeepWhatCanRun(*peers, study));
  const std::vector<PlannedRun> plan = study::Plan(study);

  const bool first = peers->rank() == 0;
  fs::path folder = arguments.Last("out").value_or("");
  if (first && folder.empty()) folder = study::DefaultFolder("runs", study, plan);
  const absl::StatusOr<comm::Descriptor> lock = first ? OpenFolder(folder, study, plan) : comm::Descriptor();
  RETURN_IF_ERROR(peers->Agree(lock.status()));
  ASSIGN_OR_RETURN(
      const RunnerOutcome outcome,
      RunPlan(*peers, plan, {folder, GivenClusterFlags(arguments), cluster.nnodes > 1 && !cluster.nproc_per_node}));
  // The others wait for the report, since a launcher ends all ranks once one exits with an error.
  RETURN_IF_ERROR(peers->Agree(first ? Conclude(folder, outcome, report_options) : absl::OkStatus()));
  RETURN_IF_ERROR(peers->Leave());
  return outcome.stop_signal == 0 ? 0 : 128 + outcome.stop_signal;
}

absl::StatusOr<int> RunAndPrintErrorOnce(const Arguments& arguments) {
  const absl::StatusOr<int> status = RunStudy(arguments);
  if (!status.ok()) comm::PrintErrorOnce(status.status());
  return status.value_or(absl::IsInvalidArgument(status.status()) ? 2 : 1);
}

}  // namespace

Command StudyCommand() {
  std::vector<Flag> flags = {
      {"out", "DIR", "The study's folder. Runs that have finished in it are kept. [runs/NAME]"},
      {"seeds", "N,N,...", "Run every variant with these seeds instead of the file's."},
  };
  for (const std::vector<Flag>& more : {ReportFlags(), SettingFlags(), ClusterFlags()})
    flags.insert(flags.end(), more.begin(), more.end());
  return {.name = "study",
          .summary = "Train variants over several seeds, and report how they compare",
          .positional_name = "FILE.toml",
          .positional_help = "the study. Flags apply to every run.",
          .flags = std::move(flags),
          .footer =
              "Examples:\n"
              "  lockstep study experiments/quickstart.toml\n"
              "  lockstep study experiments/resnet50_ddp_vs_horovod.toml --epochs=5 --comm=mpi",
          .run = RunAndPrintErrorOnce};
}

}  // namespace lockstep::tools
