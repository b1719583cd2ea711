#ifndef EXPERIMENTS_RUN_PINNED_DIGESTS_H_
#define EXPERIMENTS_RUN_PINNED_DIGESTS_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "experiments/run/request.h"
#include "trainers/record/record.h"

namespace lockstep::experiments {

// Checks a run against NAME.digests.json beside the experiment's NAME.toml, or with --pin writes that file. Without
// either, it does nothing.
class PinnedDigests {
 public:
  // What one set of settings gave.
  struct Pin {
    std::map<std::string, std::string> settings;  // Those that change the result, unless they have their defaults.
    std::string inputs;                           // The digests of the data and of any first weights.
    std::map<int64_t, std::string> digests;       // By step, of the weights file that a run would end in there.
  };

  static absl::StatusOr<PinnedDigests> For(const Request& request, const Config& config, const Summary& summary);

  // Says so if the digests don't apply.
  absl::Status Begin(const Summary& summary, const std::string& why_unportable);
  // Steps count from 1.
  bool Wants(int64_t step, int64_t steps_per_epoch) const;
  // Returns a sentence if this is the first digest that differs.
  std::string Add(int64_t step, const std::string& digest);
  // After the run: says which digests it has reproduced, and fails if one differs.
  absl::Status Conclude();

 private:
  absl::Status Write();

  std::filesystem::path file_;
  bool writes_ = false;
  std::vector<Pin> pins_;
  Pin own_;
  std::map<int64_t, std::string> expected_;
  std::string first_difference_;
};

}  // namespace lockstep::experiments

#endif  // EXPERIMENTS_RUN_PINNED_DIGESTS_H_
