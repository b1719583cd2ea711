#ifndef TRAINERS_API_OPTIMIZER_STATE_H_
#define TRAINERS_API_OPTIMIZER_STATE_H_

#include <functional>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "comm/job.h"
#include "lockstep/model.h"
#include "trainers/api/archive_outline.h"

namespace torch::optim {
class Optimizer;
}

// What a torch::optim optimizer holds, as far as it shows that.
namespace lockstep::trainers {

// The outline is empty if the optimizer has no `save` of its own.
ArchiveParts SaveOptimizer(const torch::optim::Optimizer& optimizer);
// Puts each parameter's state on that parameter's device. The outline may also be an older checkpoint's whole archive.
// Whether this rank keeps the state of a parameter. If it is empty, it keeps all.
using Owns = std::function<bool(const at::Tensor&)>;
// Parameters that `state` has nothing for keep theirs.
void LoadOptimizer(const ArchiveParts& state, torch::optim::Optimizer& optimizer, const Owns& owns = {});
// Returns whether there was any that this rank does not keep.
bool DropState(torch::optim::Optimizer& optimizer, const Owns& owns);
// Whether that is known, so that it can be sharded.
bool UpdatesEachParameterAlone(const torch::optim::Optimizer& optimizer);
std::vector<at::Tensor> ParametersOf(const torch::optim::Optimizer& optimizer);
bool IsWholeArchive(const std::string& outline);
// Gives all ranks rank 0's state, likewise.
absl::Status BroadcastOptimizer(torch::optim::Optimizer& optimizer, comm::Job& job);

// Its class under `name`, and its options under such keys as NAME.lr and NAME.group1.lr.
std::map<std::string, std::string> DescribeOptimizer(const std::string& name, const torch::optim::Optimizer& optimizer);

// Nothing averages the gradient of a parameter outside the model.
absl::Status CheckParametersAreOf(const models::Model& model, const std::string& name,
                                  const torch::optim::Optimizer& optimizer);

// Of the first group, or 0 if its options have none.
double LearningRateOf(const torch::optim::Optimizer& optimizer);

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_OPTIMIZER_STATE_H_
