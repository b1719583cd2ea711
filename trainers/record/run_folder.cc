#include "trainers/record/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "trainers/settings/settings.h"

namespace lockstep::trainers {
namespace {

namespace fs = std::filesystem;
constexpr char kLockFile[] = ".lockstep.lock";
constexpr char kDefaultParent[] = "runs";

// Sorted. Empty if the folder can't be read.
std::vector<fs::path> Entries(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> entries(fs::directory_iterator(folder, ignored), {});
  std::ranges::sort(entries);
  return entries;
}

absl::StatusOr<fs::path> MakeDefaultFolder(std::string name) {
  RETURN_IF_ERROR(MakeFolders(kDefaultParent));
  std::ranges::replace_if(name, [](char c) { return c == '/' || absl::ascii_iscntrl(c) || c == ' '; }, '_');
  name = absl::StrCat(name, "-", absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()));
  for (int attempt = 1;; ++attempt) {
    fs::path path = fs::path(kDefaultParent) / (attempt == 1 ? name : absl::StrCat(name, "-", attempt));
    if (mkdir(path.c_str(), 0777) == 0) return path;
    if (errno != EEXIST) return FileError("create the folder", path);
  }
}

absl::Status RefuseIfUsed(const fs::path& out) {
  if (IsRunFolder(out)) {
    return absl::AlreadyExistsError(absl::StrCat(
        out.string(),
        " already holds a run.\nChoose another --out, or go on with it: --resume=", ShellQuoted(out.string())));
  }
  // With the lock file and no summary, it is what a run left that was killed as it began.
  std::vector<fs::path> entries = Entries(out);
  std::erase(entries, out / kLeaseFolder);
  if (entries.empty() || (std::ranges::count(entries, out / kLockFile) > 0 && CheckpointsByStep(out).empty()))
    return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat(out.string(), " is not empty, and a run overwrites nothing.\nChoose another folder."));
}

// Cuts a log back to the line of step or epoch number `last`, which each line starts with.
absl::Status CutBack(const fs::path& path, std::string_view unit, int64_t last) {
  RETURN_IF_ERROR(AppendToFile(path, ""));
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  size_t length = 0;
  int64_t kept = 0;
  for (size_t begin = 0, end = 0; kept < last && (end = text.find('\n', begin)) != text.npos; begin = end + 1) {
    const std::string_view field = std::string_view(text).substr(begin, text.find_first_of(",\n", begin) - begin);
    int64_t number = 0;
    if (!absl::SimpleAtoi(field.substr(field.find(':') + 1), &number)) continue;
    if (number > last) break;
    kept = number;
    length = end + 1;
  }
  if (kept < last) {
    PrintWarning(absl::StrCat(path.string(), " is cut short, so it will lack ", unit, " ", kept + 1, " to ", last,
                              ".\nThe weights are not affected."));
  }
  return truncate(path.c_str(), length) == 0 ? absl::OkStatus() : FileError("write", path);
}

// With no checkpoint to go on from, finished epochs would be lost until they are computed again.
absl::Status SetLogsAside(const fs::path& run) {
  if (ReadFile(run / kMetricsFile).value_or("").empty()) return absl::OkStatus();
  std::string suffix = ".old";
  std::error_code ignored;
  for (int copy = 2; fs::exists(run / (kMetricsFile + suffix), ignored); ++copy) suffix = absl::StrCat(".old", copy);
  for (const char* log : {kStepsFile, kMetricsFile}) {
    if (rename((run / log).c_str(), (run / (log + suffix)).c_str()) != 0 && errno != ENOENT)
      return FileError("rename", run / log);
  }
  PrintWarning(absl::StrCat(run.string(), " has no checkpoint, so training starts from the first step.\n",
                            "Its logs so far are kept as *.jsonl", suffix, "."));
  return absl::OkStatus();
}

}  // namespace

// A lock belongs to the file, and not to its name.
absl::Status OustWriter(const fs::path& run) { return WriteFileAtomically(run / kLockFile, ""); }

bool IsWrittenBy(const fs::path& run, const std::string& writer) {
  return ReadFile(run / kLockFile).value_or("") == writer;
}

bool HasWriter(const fs::path& run) {
  const int lock = open((run / kLockFile).c_str(), O_RDONLY | O_CLOEXEC);
  if (lock < 0) return false;
  const bool free = flock(lock, LOCK_SH | LOCK_NB) == 0;
  close(lock);
  return !free;
}

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Lock(const fs::path& path) {
  const int lock = open((path / kLockFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock < 0) return FileError("write to", path);
  std::unique_ptr<RunFolder> folder(new RunFolder(path, lock));
  // A process that was just killed takes a moment to let go.
  for (int attempt = 0; flock(lock, LOCK_EX | LOCK_NB) != 0; ++attempt) {
    if (errno != EWOULDBLOCK) {
      PrintWarning(absl::StrCat(FileError("lock", path).message(), "\nNothing stops a second run from writing there."));
      break;
    }
    if (attempt == 40)
      return absl::AlreadyExistsError(
          absl::StrCat("another run is writing to ", path.string(), ".\nWait for it, or stop it."));
    absl::SleepFor(absl::Milliseconds(50));
  }
  return folder;
}

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Create(const fs::path& out, const std::string& name) {
  const auto with_advice = [](const absl::Status& status) {
    return absl::InvalidArgumentError(
        absl::StrCat(status.message(), "\nName a folder that you can write to, with --out or the option `out`."));
  };
  const absl::StatusOr<fs::path> path = out.empty() ? MakeDefaultFolder(name) : out;
  if (!path.ok()) return with_advice(path.status());
  if (const absl::Status made = MakeFolders(*path); !made.ok()) return with_advice(made);
  RETURN_IF_ERROR(RefuseIfUsed(*path));
  absl::StatusOr<std::unique_ptr<RunFolder>> folder = Lock(*path);
  if (!folder.ok()) return absl::IsAlreadyExists(folder.status()) ? folder.status() : with_advice(folder.status());
  RETURN_IF_ERROR(RefuseIfUsed(*path));  // Another run may have come and gone.
  return folder;
}

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Open(const fs::path& path) {
  if (!IsRunFolder(path)) return ReadSummary(path).status();
  return Lock(path);
}

std::optional<fs::path> RunFolder::FindLaunch(const fs::path& out, const std::string& launch) {
  if (launch.empty()) return std::nullopt;
  std::map<fs::file_time_type, fs::path> by_time;
  std::error_code ignored;
  for (const fs::path& path : out.empty() ? Entries(kDefaultParent) : std::vector{out}) {
    if (const absl::StatusOr<Summary> run = ReadSummary(path); run.ok() && run->launch == launch)
      by_time[fs::last_write_time(path / kConfigFile, ignored)] = path;
  }
  return by_time.empty() ? std::nullopt : std::optional(by_time.rbegin()->second);
}

absl::Status RunFolder::SetAside(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::unique_ptr<RunFolder> locked, Lock(path));
  const std::string stem = (path / "").parent_path().string() + kSetAsideSuffix;
  std::string aside = stem;
  for (int copy = 2; mkdir(aside.c_str(), 0777) != 0; aside = absl::StrCat(stem, copy++)) {
    if (errno != EEXIST) return FileError("create the folder", aside);
  }
  std::vector<fs::path> entries = Entries(path);
  // Until its summary has gone, a folder that this has left half empty is set aside again.
  std::ranges::stable_partition(entries, [](const fs::path& entry) { return entry.filename() != kSummaryFile; });
  for (const fs::path& entry : entries) {
    if (entry.filename() == kLeaseFolder || entry.filename() == kLockFile) continue;
    if (rename(entry.c_str(), (aside / entry.filename()).c_str()) != 0) return FileError("rename", entry);
  }
  PrintNote(absl::StrCat("training starts afresh, so the run in ", path.string(), " has moved to ", aside, "."));
  return absl::OkStatus();
}

RunFolder::~RunFolder() { close(lock_); }

absl::Status RunFolder::CheckNotOusted() const {
  // If the file can't be read, the write that follows says what is wrong.
  if (ReadFile(path_ / kLockFile).value_or(token_) == token_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("another node has taken over ", path_.string(), ", so this one writes no more."));
}

absl::StatusOr<std::optional<Checkpoint>> RunFolder::ReadCheckpoint(const std::string& run_id) {
  for (auto files = CheckpointsByStep(path_); !files.empty(); files.erase(std::prev(files.end()))) {
    const fs::path& file = files.rbegin()->second;
    absl::StatusOr<Checkpoint> checkpoint = ReadCheckpointFile(path_, file);
    if (checkpoint.ok() && checkpoint->run_id != run_id) {
      return Invalid(file.string(), " is a checkpoint of another run.\nMove it out of ",
                     (path_ / kCheckpointFolder).string(), ".");
    }
    const absl::Status status = checkpoint.status();
    if (status.ok()) return sound_parts_ = checkpoint->parts, *std::move(checkpoint);
    if (!absl::IsInvalidArgument(status)) return absl::IsNotFound(status) ? Invalid(status.message()) : status;
    if (files.size() == 1) {
      return Invalid(status.message(), "\nNo earlier checkpoint is whole. To train again from the first step, delete ",
                     (path_ / kCheckpointFolder).string(), ".");
    }
    PrintWarning(absl::StrCat(status.message(), "\nUsing the checkpoint before it."));
    damaged_.push_back(file);
  }
  return std::nullopt;
}

absl::Status RunFolder::Begin(const Config& config, const Summary& summary, const Progress& progress) {
  keep_checkpoints_ = config.keep_checkpoints;
  token_ = absl::StrFormat("%08x\n", std::random_device()());
  if (pwrite(lock_, token_.data(), token_.size(), 0) < 0 || fsync(lock_) != 0) return FileError("write to", path_);
  RETURN_IF_ERROR(CheckNotOusted());
  RETURN_IF_ERROR(MakeFolders(path_ / kCheckpointFolder));
  std::error_code ignored;
  for (const fs::path& file : damaged_) fs::rename(file, file.string() + ".damaged", ignored);
  for (const fs::path& folder : {path_, path_ / kCheckpointFolder}) {
    for (const fs::path& file : Entries(folder)) {
      if (file.extension() == ".part") fs::remove(file, ignored);
    }
  }
  if (progress.steps_done == 0) RETURN_IF_ERROR(SetLogsAside(path_));
  RETURN_IF_ERROR(CutBack(path_ / kStepsFile, "steps", progress.steps_done));
  RETURN_IF_ERROR(CutBack(path_ / kMetricsFile, "epochs", progress.epochs_done));
  RETURN_IF_ERROR(WriteFileAtomically(
      path_ / kConfigFile,
      summary.program.empty() ? ToToml(config) : "own_program = true\n\n" + ToToml(config, Scope::kAnyRun)));
  RETURN_IF_ERROR(WriteSummary(summary));
  ASSIGN_OR_RETURN(events_, EventWriter::Open(path_, progress.steps_done + 1));
  return absl::OkStatus();
}

absl::Status RunFolder::AddSteps(int64_t last_step, std::span<const StepRecord> steps) {
  RETURN_IF_ERROR(CheckNotOusted());
  std::string lines;
  int64_t number = last_step - std::ssize(steps);
  for (const StepRecord& step : steps) {
    lines += StepLine(++number, step);
    events_->AddScalar("train/step_loss", number, step.loss);
    for (const auto& [name, value] : step.figures) events_->AddScalar(name, number, value);
  }
  RETURN_IF_ERROR(AppendToFile(path_ / kStepsFile, lines));
  return events_->Flush();
}

absl::Status RunFolder::AddEpoch(const EpochRecord& epoch, int64_t step) {
  RETURN_IF_ERROR(CheckNotOusted());
  events_->AddScalar("train/loss", step, epoch.loss);
  events_->AddScalar("train/lr", step, epoch.lr);
  events_->AddScalar("train/samples_per_second", step, epoch.samples_per_second);
  if (epoch.test_loss) events_->AddScalar("test/loss", step, *epoch.test_loss);
  if (epoch.test_accuracy) events_->AddScalar("test/accuracy", step, *epoch.test_accuracy);
  RETURN_IF_ERROR(AppendToFile(path_ / kMetricsFile, EpochLine(epoch)));
  return events_->Flush();
}

absl::StatusOr<CheckpointSlot> RunFolder::BeginCheckpoint(Checkpoint outline, CheckpointKind kind) {
  RETURN_IF_ERROR(CheckNotOusted());
  for (const char* log : {kStepsFile, kMetricsFile}) RETURN_IF_ERROR(SyncToDisk(path_ / log));
  std::error_code ignored;
  CheckpointSlot slot{fs::absolute(path_, ignored), token_};
  for (const std::string& part : std::exchange(sound_parts_, outline.parts)) {
    if (fs::exists(PathOfPart(path_, part), ignored)) slot.stored_parts.insert(part);
  }
  const std::string name = absl::StrFormat("step-%012d.safetensors", outline.progress.steps_done);
  const fs::path file =
      kind == CheckpointKind::kToResumeFrom ? path_ / kCheckpointFolder / name : path_ / kBeforeLastStepFile;
  slot.commit = [this, file, checkpoint = std::move(outline), cleared = cleared_](auto tensors) mutable {
    RETURN_IF_ERROR(CheckNotOusted());
    checkpoint.tensors = std::move(tensors);
    RETURN_IF_ERROR(WriteCheckpointFile(file, checkpoint));
    DeleteOldCheckpoints(cleared);
    return absl::OkStatus();
  };
  return slot;
}

void RunFolder::DeleteOldCheckpoints(int64_t cleared) const {
  const std::map<int64_t, fs::path> files = CheckpointsByStep(path_);
  std::error_code ignored;
  auto file = files.begin();
  for (int64_t left = std::ssize(files); left > keep_checkpoints_; --left, ++file) {
    const bool newest_cleared = file->first <= cleared && std::next(file)->first > cleared;
    if (!newest_cleared) fs::remove(file->second, ignored);
  }
  DeleteUnusedParts(path_);
}

absl::Status RunFolder::DiscardAfter(int64_t step) {
  RETURN_IF_ERROR(CheckNotOusted());
  for (const auto& [steps_done, file] : CheckpointsByStep(path_)) {
    if (steps_done > step && rename(file.c_str(), (file.string() + ".doubted").c_str()) != 0)
      return FileError("rename", file);
  }
  return CutBack(path_ / kStepsFile, "steps", step);
}

// The file is replaced whole, as no resume cuts it back to a whole line.
absl::Status RunFolder::AddChange(ChangeRecord change) {
  RETURN_IF_ERROR(CheckNotOusted());
  change.time = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());
  RETURN_IF_ERROR(AppendToFile(path_ / kChangesFile, ""));
  ASSIGN_OR_RETURN(const std::string earlier, ReadFile(path_ / kChangesFile));
  return WriteFileAtomically(path_ / kChangesFile, earlier + ChangeLine(change));
}

absl::StatusOr<double> RunFolder::SecondsLostSince(const Progress& progress) const {
  const std::map<int64_t, fs::path> checkpoints = CheckpointsByStep(path_);
  const auto checkpoint = checkpoints.find(progress.steps_done);
  const fs::path mark = checkpoint != checkpoints.end() ? checkpoint->second : path_ / kConfigFile;
  struct stat info = {};
  if (stat(mark.c_str(), &info) != 0) return FileError("read", mark);
  const absl::Time since = absl::TimeFromTimespec(info.st_mtim);
  double seconds = absl::ToDoubleSeconds(absl::Now() - since);
  ASSIGN_OR_RETURN(const std::vector<ChangeRecord> changes, ReadChanges(path_));
  for (const ChangeRecord& change : changes)
    seconds -=
        std::clamp(change.time - absl::ToDoubleSeconds(since - absl::UnixEpoch()), 0.0, std::max(0.0, change.seconds));
  return std::max(seconds, 0.0);
}

absl::Status RunFolder::WriteSummary(const Summary& summary) {
  RETURN_IF_ERROR(CheckNotOusted());
  return WriteFileAtomically(path_ / kSummaryFile, SummaryJson(summary));
}

}  // namespace lockstep::trainers
