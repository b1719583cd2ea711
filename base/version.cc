#include "base/version.h"

#include <string>

#include "base/commit.inc"

namespace lockstep {

const char* BuildVersion() {
  static const std::string version = std::string(kVersion) + "+" + LOCKSTEP_COMMIT;
  return version.c_str();
}

}  // namespace lockstep
