#ifndef COMM_MEMBERSHIP_CHANGE_H_
#define COMM_MEMBERSHIP_CHANGE_H_

#include <string>
#include <string_view>

namespace lockstep::comm {

// A rank that came to an open job, or went.
struct Change {
  enum class Cause { kJoined, kDied, kSilent, kLeft, kExpelled };

  Cause cause;
  std::string who;  // "rank 2 on node-b", by the number that it had or got.
  std::string why;  // Completes a sentence that starts with `who`.
};

// The word that a run's record has for it.
inline std::string_view NameOf(Change::Cause cause) {
  constexpr std::string_view kNames[] = {"joined", "died", "silent", "left", "expelled"};
  return kNames[static_cast<int>(cause)];
}

}  // namespace lockstep::comm

#endif  // COMM_MEMBERSHIP_CHANGE_H_
