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

ProgressDisplay::ProgressDisplay(int64_t epochs, int64_t steps_per_epoch, int64_t steps_done)
    : epochs_(epochs), steps_per_epoch_(steps_per_epoch), first_step_(steps_done), terminal_(IsTerminal()) {}

void ProgressDisplay::ShowSteps(const Progress& progress) {
  const Clock::time_point now = Clock::now();
  if (!terminal_ && now - shown_ < std::chrono::seconds(30)) return;
  shown_ = now;
  const int64_t total = epochs_ * steps_per_epoch_;
  const double left = std::chrono::duration<double>(now - start_).count() * (total - progress.steps_done) /
                      (progress.steps_done - first_step_);
  std::string line =
      absl::StrFormat("epoch %d/%d  step %d/%d  loss %.4f  %.0f samples/s  %s left", progress.epochs_done + 1, epochs_,
                      progress.epoch_steps, steps_per_epoch_, progress.loss_sum / progress.weight_sum,
                      progress.samples / progress.seconds, ClockText(left));
  if (!terminal_) return Write(line + "\n");
  const int columns = TerminalColumns();
  if (const int64_t width = std::min<int64_t>(30, columns - std::ssize(line) - 4); width >= 5) {
    const int64_t filled = width * progress.steps_done / total;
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
  Write(absl::StrFormat("epoch %d/%d  loss %.6f%s  %.0f samples/s  %.2f s\n", epoch.epoch, epochs_, epoch.loss, test,
                        epoch.samples_per_second, epoch.seconds));
}

void ProgressDisplay::Clear() const {
  if (terminal_) Write("\r\033[K");
}

}  // namespace lockstep::trainers
