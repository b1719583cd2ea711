#ifndef EXPERIMENTS_STUDY_PROGRAM_H_
#define EXPERIMENTS_STUDY_PROGRAM_H_

#include <map>
#include <set>
#include <string>
#include <vector>

namespace lockstep::study {

// A user's command, with places such as {lr} in its arguments. {{lr}} stands for the text {lr}.
struct Program {
  std::vector<std::string> command;           // Empty in a study of `lockstep train`.
  std::map<std::string, std::string> values;  // For the places, apart from {seed} and {out}.

  std::set<std::string> Keys() const;
  // Every key has a value. No value is searched for places in turn.
  std::vector<std::string> Arguments(const std::string& seed, const std::string& out) const;

  bool operator==(const Program&) const = default;
};

}  // namespace lockstep::study

#endif  // EXPERIMENTS_STUDY_PROGRAM_H_
