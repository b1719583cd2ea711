// The suite's scenarios, and the processes that play them.
#ifndef LOCKSTEP_COMM_PLUGINS_CONFORMANCE_SCENARIO_H_
#define LOCKSTEP_COMM_PLUGINS_CONFORMANCE_SCENARIO_H_

#include <span>
#include <string>

#include "comm_plugins/conformance/rank.h"

namespace lockstep::conformance {

struct Scenario {
  const char* name;
  int size;
  void (*check)(Rank&);
  // Whether the processes then exit cleanly. If not, they are killed once all have passed.
  bool exits = false;
};

std::span<const Scenario> Scenarios();

// Plays a scenario in new processes, with `job.folder` as their scratch space. Returns what went wrong, or "".
std::string Play(const Plugin& plugin, const Job& job, const Scenario& scenario);

// In a process that Play had the plugin's launcher start, plays its part and exits. Elsewhere it returns.
void PlayPartIfLaunched(const Plugin& plugin);

}  // namespace lockstep::conformance

#endif  // LOCKSTEP_COMM_PLUGINS_CONFORMANCE_SCENARIO_H_
