#ifndef TRAINERS_ENGINE_STEP_LOG_H_
#define TRAINERS_ENGINE_STEP_LOG_H_

#include <ATen/core/Tensor.h>

#include <span>
#include <string>
#include <vector>

#include "base/packing.h"
#include "trainers/record/record.h"

namespace lockstep::trainers {

// A number, or a scalar tensor that is left unread for now, as reading it would make the host wait for a GPU.
struct LazyNumber {
  double known = 0;
  at::Tensor unread;

  double Read() const { return unread.defined() ? unread.item<double>() : known; }
};

// What this process's replicas gave in one step, in their order.
struct StepLog {
  struct Loss {
    LazyNumber value, weight;
    int pass = 0;
    int replica = 0;  // It may stay 0 where each rank has neighbouring replicas.
  };
  struct Figure {
    std::string name;
    LazyNumber value;
    int replica = 0;
  };
  std::vector<Loss> losses;
  std::vector<Figure> figures;
};

// What all replicas gave. The sums are those of the step's last pass.
struct StepTotals {
  double loss_sum = 0;    // Of the losses times their weights.
  double weight_sum = 0;  // NaN if a weight is negative.
  Figures figures;        // The mean of the values under each name, and each loss of several passes.

  double loss() const { return weight_sum == 0 ? 0 : loss_sum / weight_sum; }
};

// Waits for the device once, however many steps there are.
void PackSteps(std::span<const StepLog> steps, Packer& packer);

// Reads one step from each rank's message, and joins them in replica order.
StepLog JoinSteps(std::span<Unpacker> by_rank);

// Reads the ranks' messages to their ends, and packs each step's totals. The sums are in replica order, so placement
// changes no bit.
std::string TotalSteps(std::span<Unpacker> by_rank);

// Reads one step of those.
StepTotals UnpackTotals(Unpacker& totals);

}  // namespace lockstep::trainers

#endif  // TRAINERS_ENGINE_STEP_LOG_H_
