#include "comm/wire/network.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/sha256.h"
#include "base/status.h"

namespace lockstep::comm {
namespace {

constexpr int kDialMilliseconds = 2000;

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

absl::Status SystemError(int error = errno) { return absl::UnavailableError(strerror(error)); }

Descriptor NewSocket(int family) { return Descriptor(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)); }

void SetOption(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

absl::StatusOr<std::vector<Address>> Resolve(const std::string& host, int port, int flags = 0) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &list); error != 0) {
    return absl::UnavailableError(gai_strerror(error));
  }
  std::vector<Address> addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    Address& address = addresses.emplace_back(Address{.size = entry->ai_addrlen});
    memcpy(address.get(), entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(list);
  return addresses;
}

std::string Numeric(const sockaddr* address) {
  if (address->sa_family != AF_INET && address->sa_family != AF_INET6) return "";
  char text[NI_MAXHOST] = "";
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6), text, sizeof(text),
              nullptr, 0, NI_NUMERICHOST);
  // That is how an IPv6 listener shows IPv4 peers.
  return std::string(absl::StripPrefix(text, "::ffff:"));
}

Address LocalAddress(std::string_view name) {
  Address address;
  auto* local = reinterpret_cast<sockaddr_un*>(address.get());
  local->sun_family = AF_UNIX;
  const std::string path = absl::StrCat("lockstep-", geteuid(), "-", Sha256Of(name).substr(0, 32));
  path.copy(local->sun_path + 1, path.size());
  address.size = offsetof(sockaddr_un, sun_path) + 1 + path.size();
  return address;
}

bool PeerIsSameUser(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

int PortOf(int socket, decltype(getsockname)* get_name) {
  sockaddr_in6 address{};  // IPv4 has the port in the same place.
  socklen_t size = sizeof(address);
  get_name(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return address.sin6_family == AF_UNIX ? 0 : ntohs(address.sin6_port);
}

// Returns errno, or 0.
int Listen(Address address, Descriptor& socket) {
  socket = NewSocket(address.storage.ss_family);
  if (!socket.valid()) return errno;
  // Runs follow each other at one port.
  SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.storage.ss_family == AF_INET6) SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return bind(socket.get(), address.get(), address.size) == 0 && listen(socket.get(), 4096) == 0 ? 0 : errno;
}

std::vector<Interface> InterfacesWith(unsigned flags) {
  std::vector<Interface> interfaces;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return interfaces;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family || (entry->ifa_flags & flags) != flags)
        continue;
      std::string address = Numeric(entry->ifa_addr);
      // A link-local address carries a scope that means nothing to a peer.
      if (!absl::StrContains(address, '%')) interfaces.push_back({entry->ifa_name, std::move(address)});
    }
  }
  freeifaddrs(list);
  return interfaces;
}

}  // namespace

absl::StatusOr<Descriptor> ListenTcp(const std::string& host, int port) {
  int error = EADDRNOTAVAIL;
  // A name isn't resolved, as a host's own often gives a loopback address.
  for (const char* candidate : {host == "localhost" ? "127.0.0.1" : host.c_str(), "::", "0.0.0.0"}) {
    const absl::StatusOr<std::vector<Address>> addresses = Resolve(candidate, port, AI_NUMERICHOST);
    if (!addresses.ok()) continue;
    Descriptor socket;
    error = Listen(addresses->front(), socket);
    if (error == 0) return socket;
    if (error != EADDRNOTAVAIL && error != EAFNOSUPPORT) break;
  }
  return SystemError(error);
}

absl::StatusOr<Descriptor> DialTcp(const std::vector<std::string>& hosts, int port) {
  absl::Status failure = SystemError(ETIMEDOUT);
  std::vector<Descriptor> sockets;
  std::vector<pollfd> attempts;
  for (const std::string& host : hosts) {
    absl::StatusOr<std::vector<Address>> addresses = Resolve(host, port);
    if (!addresses.ok()) failure = addresses.status();
    for (Address& address : addresses.value_or(std::vector<Address>())) {
      Descriptor socket = NewSocket(address.storage.ss_family);
      // Or this socket, should it be given the very port it dials, would keep the listener from binding.
      SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
      if (connect(socket.get(), address.get(), address.size) != 0 && errno != EINPROGRESS) {
        failure = SystemError();
        continue;
      }
      attempts.push_back({.fd = socket.get(), .events = POLLOUT});
      sockets.push_back(std::move(socket));
    }
  }
  for (size_t open = sockets.size(); open > 0 && poll(attempts.data(), attempts.size(), kDialMilliseconds) > 0;) {
    for (size_t i = 0; i < sockets.size(); ++i) {
      if (attempts[i].revents == 0) continue;
      int error = 0;
      socklen_t size = sizeof(error);
      getsockopt(sockets[i].get(), SOL_SOCKET, SO_ERROR, &error, &size);
      if (error == 0 && OwnPort(sockets[i]) != port) {
        SetOption(sockets[i], IPPROTO_TCP, TCP_NODELAY, 1);
        return std::move(sockets[i]);
      }
      failure = SystemError(error == 0 ? ECONNREFUSED : error);
      attempts[i].fd = -1;
      --open;
    }
  }
  return failure;
}

absl::StatusOr<Descriptor> ListenLocal(std::string_view name) {
  Descriptor socket;
  if (const int error = Listen(LocalAddress(name), socket); error != 0) return SystemError(error);
  return socket;
}

absl::StatusOr<Descriptor> DialLocal(std::string_view name) {
  Descriptor socket = NewSocket(AF_UNIX);
  Address address = LocalAddress(name);
  if (connect(socket.get(), address.get(), address.size) != 0) return SystemError();
  if (!PeerIsSameUser(socket)) return SystemError(EACCES);
  return socket;
}

Descriptor Accept(const Descriptor& listener) {
  Address peer;
  Descriptor socket(accept4(listener.get(), peer.get(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket.valid() || (peer.storage.ss_family == AF_UNIX && !PeerIsSameUser(socket))) return {};
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

std::string OwnAddress(const Descriptor& socket) {
  Address address;
  getsockname(socket.get(), address.get(), &address.size);
  return Numeric(address.get());
}

std::string PeerAddress(const Descriptor& socket) {
  Address address;
  getpeername(socket.get(), address.get(), &address.size);
  return Numeric(address.get());
}

int OwnPort(int socket) { return PortOf(socket, getsockname); }
int PeerPort(int socket) { return PortOf(socket, getpeername); }

bool IsLoopback(std::string_view address) { return address.starts_with("127.") || address == "::1"; }

std::string HostName() {
  char name[256] = "";
  gethostname(name, sizeof(name) - 1);
  return name;
}

bool IsThisHost(const std::string& host) {
  const auto is_own = [](const Address& address) {
    Descriptor socket;
    return Listen(address, socket) == 0;
  };
  return host == HostName() || std::ranges::any_of(Resolve(host, 0).value_or(std::vector<Address>()), is_own);
}

std::vector<Interface> Interfaces() { return InterfacesWith(IFF_UP); }

std::string OutwardAddress(const std::string& host) {
  constexpr char kOnNoNetwork[] = "192.0.2.1";  // Reserved for documentation, so only the default route leads there.
  for (const std::string& destination : {host, std::string(kOnNoNetwork)}) {
    for (Address& address : Resolve(destination, /*port=*/9).value_or(std::vector<Address>())) {
      // Connecting a datagram socket looks up the route, and sends nothing.
      const Descriptor probe(socket(address.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
      if (connect(probe.get(), address.get(), address.size) == 0 && !IsLoopback(OwnAddress(probe)))
        return OwnAddress(probe);
    }
  }
  for (const Interface& interface : Interfaces()) {
    if (!IsLoopback(interface.address)) return interface.address;
  }
  return "127.0.0.1";
}

absl::StatusOr<Interface> ChooseInterface(const std::string& name, const std::string& address) {
  // The address is in use, so an interface that has it will do even while it is down.
  for (const unsigned flags : {unsigned{IFF_UP}, 0U}) {
    for (const Interface& interface : InterfacesWith(flags)) {
      if (interface.address == address && (name.empty() || interface.name == name)) return interface;
    }
  }
  // A sandbox may hide its interfaces, and a job on one host may not need any.
  if (name.empty() && IsLoopback(address)) return Interface{"lo", address};
  std::set<std::string> names;
  for (const Interface& interface : Interfaces()) {
    if (interface.name == name) return interface;
    names.insert(interface.name);
  }
  return Invalid(HostName(), " has no network interface ",
                 name.empty() ? "with the address " + address : "'" + name + "' that is up and has an address",
                 ".\nGive --interface one of: ", absl::StrJoin(names, ", "), ".");
}

}  // namespace lockstep::comm
