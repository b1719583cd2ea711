// The path that this header was released at.
#include "comm/launch/launch_environment.h"  // IWYU pragma: export
