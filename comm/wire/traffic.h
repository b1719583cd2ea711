#ifndef COMM_WIRE_TRAFFIC_H_
#define COMM_WIRE_TRAFFIC_H_

#include <cstdint>

namespace lockstep::comm {

// The bytes that this process's open TCP connections have received, leaving out those to or from `except_port`. No
// library says how far a collective has come, but this tells a slow one from one that is stuck.
uint64_t TcpBytesReceived(int except_port);

}  // namespace lockstep::comm

#endif  // COMM_WIRE_TRAFFIC_H_
