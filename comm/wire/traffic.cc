#include "comm/wire/traffic.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdlib>
#include <filesystem>

#include "comm/wire/network.h"

namespace lockstep::comm {

uint64_t TcpBytesReceived(int except_port) {
  uint64_t bytes = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; !error && entry != end;
       entry.increment(error)) {
    const int socket = static_cast<int>(strtol(entry->path().filename().c_str(), nullptr, 10));
    tcp_info info{};
    socklen_t size = sizeof(info);
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) continue;
    if (OwnPort(socket) != except_port && PeerPort(socket) != except_port) bytes += info.tcpi_bytes_received;
  }
  return bytes;
}

}  // namespace lockstep::comm
