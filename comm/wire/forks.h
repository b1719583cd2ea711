#ifndef COMM_WIRE_FORKS_H_
#define COMM_WIRE_FORKS_H_

#include "comm/wire/descriptor.h"

namespace lockstep::comm {

// Closes `socket` in each child that this process forks. A data loader's worker would otherwise keep the connection of
// a dead rank open, and the others would not hear of its death.
void KeepFromForks(const Descriptor& socket);

}  // namespace lockstep::comm

#endif  // COMM_WIRE_FORKS_H_
