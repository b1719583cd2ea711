#ifndef COMM_RENDEZVOUS_TORCHRUN_STORE_H_
#define COMM_RENDEZVOUS_TORCHRUN_STORE_H_

#include <string>

#include "absl/status/statusor.h"

namespace lockstep::comm {

// torchrun's own store holds MASTER_PORT, so rank 0 listens elsewhere and leaves the number there. The store outlives
// a restart: a reader may get the last attempt's number, and must read again if nobody answers at it.
absl::Status PublishPort(const std::string& store_host, int store_port, int port);
absl::StatusOr<int> ReadPublishedPort(const std::string& store_host, int store_port);

}  // namespace lockstep::comm

#endif  // COMM_RENDEZVOUS_TORCHRUN_STORE_H_
