#ifndef COMM_WIRE_NETWORK_H_
#define COMM_WIRE_NETWORK_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "comm/wire/descriptor.h"

// Sockets and interfaces. All sockets are non-blocking, and an address is a numeric IPv4 or IPv6 one.
namespace lockstep::comm {

// Listens at `host` if that is an address of this machine or "localhost", else on all interfaces. Port 0 takes any.
absl::StatusOr<Descriptor> ListenTcp(const std::string& host, int port);
// One attempt of up to two seconds, at all addresses of all `hosts` at once. The first to answer wins.
absl::StatusOr<Descriptor> DialTcp(const std::vector<std::string>& hosts, int port);

// Unix sockets in the abstract namespace: no port, no file, and only between processes of one user.
absl::StatusOr<Descriptor> ListenLocal(std::string_view name);
absl::StatusOr<Descriptor> DialLocal(std::string_view name);

// Not valid if nobody is waiting.
Descriptor Accept(const Descriptor& listener);

// Empty for a Unix socket.
std::string OwnAddress(const Descriptor& socket);
std::string PeerAddress(const Descriptor& socket);
// 0 for a Unix socket.
int OwnPort(int socket);
int PeerPort(int socket);
inline int OwnPort(const Descriptor& socket) { return OwnPort(socket.get()); }

bool IsLoopback(std::string_view address);
std::string HostName();
// Whether `host` is this machine's name, or stands for one of its addresses.
bool IsThisHost(const std::string& host);

struct Interface {
  std::string name;
  std::string address;
};

// An entry for each usable address of each interface that is up, IPv4 first.
std::vector<Interface> Interfaces();

// This host's address on the way to `host`, which others use to reach it. If that name only gives loopback here, the
// address on the default route, or else the first one.
std::string OutwardAddress(const std::string& host);

// The interface called `name`, or if that is empty the one that has `address`.
absl::StatusOr<Interface> ChooseInterface(const std::string& name, const std::string& address);

}  // namespace lockstep::comm

#endif  // COMM_WIRE_NETWORK_H_
