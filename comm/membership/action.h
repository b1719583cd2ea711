#ifndef COMM_MEMBERSHIP_ACTION_H_
#define COMM_MEMBERSHIP_ACTION_H_

#include <string>
#include <variant>
#include <vector>

#include "comm/wire/message.h"

// What the membership has the hub do.
namespace lockstep::comm {

// Names a connection to the hub. Later ones have higher numbers.
using PeerId = int64_t;

struct Send {
  PeerId to;
  Frame frame;
};
struct Disconnect {
  PeerId peer;
};
struct Warn {
  std::string text;
};

using Action = std::variant<Send, Disconnect, Warn>;
using Actions = std::vector<Action>;

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_ACTION_H_
