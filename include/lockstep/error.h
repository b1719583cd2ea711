#ifndef LOCKSTEP_ERROR_H_
#define LOCKSTEP_ERROR_H_

#include <stdexcept>

namespace lockstep {

// What Run and DataParallel throw. When one rank fails, all throw it with the same cause. The process has then left the
// job, and the module is a plain one again, so a handler can save it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ERROR_H_
