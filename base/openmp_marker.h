#ifndef BASE_OPENMP_MARKER_H_
#define BASE_OPENMP_MARKER_H_

#include <unistd.h>

#include <string>

namespace lockstep {

// As it starts, LLVM's OpenMP makes a file by which a second copy in the same process would find it. Only an orderly
// exit removes that, and a worker may be killed.
inline void RemoveOpenMpMarker() {
  unlink(("/dev/shm/__KMP_REGISTERED_LIB_" + std::to_string(getpid()) + "_" + std::to_string(getuid())).c_str());
}

}  // namespace lockstep

#endif  // BASE_OPENMP_MARKER_H_
