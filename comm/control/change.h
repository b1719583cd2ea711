#ifndef COMM_CONTROL_CHANGE_H_
#define COMM_CONTROL_CHANGE_H_

#include <string>

namespace lockstep::comm {

// A rank that came to an open job, or went.
struct Change {
  std::string event;  // "joined", "died", "silent", or what the rank gave to Job::Withdraw.
  std::string who;    // "rank 2 on node-b", by the number that it had or got.
  std::string why;    // Completes a sentence that starts with `who`.
};

}  // namespace lockstep::comm

#endif  // COMM_CONTROL_CHANGE_H_
