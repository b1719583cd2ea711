#include "tools/cli/launcher/loopback.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "comm/control/descriptor.h"
#include "comm/control/network.h"

namespace lockstep::tools {
namespace {

// System calls newer than the sysroot.
constexpr int kPidfdOpen = 434;
constexpr int kPidfdGetfd = 438;

template <typename Address>
void ListenAgain(const comm::Descriptor& socket, const Address& address) {
  // This gives up a port that the kernel chose, so the socket can be bound anew.
  shutdown(socket.get(), SHUT_RD);
  if (bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, "lo", 2);
  }
  listen(socket.get(), 1);
}

}  // namespace

void MoveListenersToLoopback(pid_t child) {
  const comm::Descriptor process(static_cast<int>(syscall(kPidfdOpen, child, 0)));
  std::error_code error;
  for (std::filesystem::directory_iterator entry(absl::StrCat("/proc/", child, "/fd"), error), end;
       !error && entry != end; entry.increment(error)) {
    const auto number = strtol(entry->path().filename().c_str(), nullptr, 10);
    const comm::Descriptor socket(static_cast<int>(syscall(kPidfdGetfd, process.get(), number, 0)));
    int listening = 0;
    socklen_t size = sizeof(listening);
    if (getsockopt(socket.get(), SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) != 0 || listening == 0) continue;
    const std::string address = comm::OwnAddress(socket);
    if (address == "::") ListenAgain(socket, sockaddr_in6{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback});
    if (address == "0.0.0.0")
      ListenAgain(socket, sockaddr_in{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}});
  }
}

}  // namespace lockstep::tools
