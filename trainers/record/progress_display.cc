#include "trainers/record/progress_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace lockstep::trainers {
namespace {

std::string ClockText(int64_t seconds) {
  if (seconds < 3600) return absl::StrFormat("%d:%02d", seconds / 60, seconds % 60);
  return absl::StrFormat("%d:%02d:%02d", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

int TerminalColumns() {
  winsize size = {};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

bool IsTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) && (kind == nullptr || std::string_view(kind) != "dumb");
}

void Write(std::string_view text) {
  fwrite(text.data(), 1, text.size(), stdout);
  fflush(stdout);
}

}  // namespace

ProgressDisplay::ProgressDisplay(const Config& config, int64_t steps_per_epoch)
    : epochs_(config.epochs),
      steps_per_epoch_(steps_per_epoch),
      length_(LengthInSteps(config, steps_per_epoch)),
      ends_by_step_(config.max_steps > 0),
      terminal_(IsTerminal()) {}

std::string ProgressDisplay::EpochText(int64_t epoch) const {
  return absl::StrCat("epoch ", epoch, ends_by_step_ ? "" : absl::StrCat("/", epochs_));
}

void ProgressDisplay::ShowTests(const Progress& progress, std::span<const StepRecord> steps) const {
  for (int64_t number = progress.steps_done - std::ssize(steps); const StepRecord& step : steps) {
    ++number;
    std::string tests;
    for (const auto& [name, value] : step.figures) {
      if (name.starts_with("test_")) absl::StrAppendFormat(&tests, "  %s %.6g", name, value);
    }
    if (tests.empty()) continue;
    Clear();
    Write(absl::StrFormat("step %d/%d  loss %.6f%s\n", number, length_, step.loss, tests));
  }
}

void ProgressDisplay::ShowSteps(const Progress& progress, std::span<const StepRecord> steps) {
  if (!first_step_) first_step_ = progress.steps_done - std::ssize(steps);
  if (ends_by_step_) ShowTests(progress, steps);
  const Clock::time_point now = Clock::now();
  if (!terminal_ && now - shown_ < std::chrono::seconds(30)) return;
  shown_ = now;
  const bool by_step = ends_by_step_ || length_ == kUnknownSteps;
  const int64_t steps_shown = by_step ? length_ : steps_per_epoch_;
  std::string line = absl::StrFormat("%s  step %d%s  loss %.4f  %.0f samples/s", EpochText(progress.epochs_done + 1),
                                     by_step ? progress.steps_done : progress.epoch_steps,
                                     steps_shown == kUnknownSteps ? "" : absl::StrCat("/", steps_shown),
                                     by_step ? steps.back().loss : progress.loss_sum / progress.weight_sum,
                                     progress.samples / progress.seconds);
  if (length_ != kUnknownSteps) {
    const double left = std::chrono::duration<double>(now - start_).count() * (length_ - progress.steps_done) /
                        (progress.steps_done - *first_step_);
    absl::StrAppend(&line, "  ", ClockText(left), " left");
  }
  if (!terminal_) return Write(line + "\n");
  const int columns = TerminalColumns();
  if (const int64_t width = std::min<int64_t>(30, columns - std::ssize(line) - 4);
      width >= 5 && length_ != kUnknownSteps) {
    const int64_t filled = width * progress.steps_done / length_;
    line = absl::StrCat("[", std::string(filled, '#'), std::string(width - filled, '-'), "] ", line);
  }
  Write(absl::StrCat("\r", line.substr(0, columns - 1), "\033[K"));
}

void ProgressDisplay::ShowEpoch(const EpochRecord& epoch) {
  Clear();
  shown_ = Clock::now();
  const std::string test = epoch.test_accuracy ? absl::StrFormat("  test accuracy %.2f%%", 100 * *epoch.test_accuracy)
                           : epoch.test_loss   ? absl::StrFormat("  test loss %.6f", *epoch.test_loss)
                                               : "";
  Write(absl::StrFormat("%s  loss %.6f%s  %.0f samples/s  %.2f s\n", EpochText(epoch.epoch), epoch.loss, test,
                        epoch.samples_per_second, epoch.seconds));
}

void ProgressDisplay::Clear() const {
  if (terminal_) Write("\r\033[K");
}

}  // namespace lockstep::trainers
