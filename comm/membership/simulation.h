#ifndef COMM_MEMBERSHIP_SIMULATION_H_
#define COMM_MEMBERSHIP_SIMULATION_H_

#include <cstdint>
#include <functional>
#include <string>

#include "comm/membership/action.h"

// A test double of a job's ranks and network, around the real Membership.
namespace lockstep::comm {

struct SimulationResult {
  std::string violation;  // Empty if all rules held.
  bool finished = false;  // Whether rank 0 took all steps.
  int generations = 0;
  int admitted_newcomers = 0;
};

// Runs one job through the deaths, freezes, errors, joins and cut links that `seed` picks, and checks these rules:
//   - Each generation has one rank 0, which is always the same process, and no rank twice.
//   - All ranks of a generation have committed the same steps.
//   - No process waits without an end, and an open job fails only with rank 0 or by a rank's own error.
// `tamper` may change the actions before they are carried out, to show that a fault would be found.
SimulationResult Simulate(uint64_t seed, const std::function<void(Actions&)>& tamper = {});

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_SIMULATION_H_
