#ifndef TRAINERS_API_PROGRAM_H_
#define TRAINERS_API_PROGRAM_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "trainers/api/client.h"
#include "trainers/api/kept_state.h"
#include "trainers/engine/step_log.h"
#include "trainers/record/record.h"

namespace lockstep::internal {

// What a run needs of a program, in C++ or in Python. The functions may throw.
struct Program {
  std::string name;
  std::string out;
  bool quiet = false;
  std::string shard = "none";
  bool fills_module_late = false;  // Whether the module gets its first values between Start and Begin.
  trainers::Facts settings;
  trainers::ModulePlacer place;
  std::function<trainers::LazyNumber()> learning_rate;
  // What the weights file holds. If this is empty, the parameters and buffers.
  std::function<std::vector<models::NamedTensor>()> weights;
  // Puts the module in eval mode, and returns what undoes that. May be empty.
  std::function<std::function<void()>()> enter_eval_mode;
  // The module's parts, and whatever else a resume is to find unchanged.
  std::function<trainers::Facts()> describe;
  // As in SelfTest::Hooks.
  std::function<std::string()> suspects;
  // Runs on all ranks before rank 0 saves what is kept. May be empty.
  std::function<void()> before_saving;
};

// What the steps go over.
struct Data {
  enum class Order { kLockstep, kProgram, kStream };  // Who deals out the samples. A stream's are only their rank's.

  int64_t count = 0;   // Of the samples. A stream has none.
  std::string digest;  // May be empty.
  Order order = Order::kLockstep;
  std::optional<trainers::Progress> restored;  // As in Session::Start.
};

// Writes into `summary` all that a resume must find unchanged. It fails unless all ranks agree on that.
absl::Status Describe(const Program& program, const Data& data, const trainers::KeptState& kept,
                      trainers::Client& client, trainers::Summary& summary);

// Whether the program has drawn random numbers from a generator that nothing has seeded.
bool HasDrawnUnseeded();

}  // namespace lockstep::internal

#endif  // TRAINERS_API_PROGRAM_H_
