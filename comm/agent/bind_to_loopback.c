// Preloaded into an mpirun that has no other node. It would open two ports on all interfaces for its daemons even so,
// and has no setting against that.

#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

// The loader passes over a library that it can't load, so this one shows that it is there.
__attribute__((constructor)) static void Announce(void) { setenv("LOCKSTEP_ON_LOOPBACK", "1", 1); }

int BindToLoopback(int socket, const struct sockaddr* address, socklen_t size) __asm__("bind");

__attribute__((visibility("default"))) int BindToLoopback(int socket, const struct sockaddr* address, socklen_t size) {
  if (address->sa_family == AF_INET) {
    struct sockaddr_in own = *(const struct sockaddr_in*)address;
    if (own.sin_addr.s_addr == htonl(INADDR_ANY)) own.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return (int)syscall(SYS_bind, socket, &own, sizeof(own));
  }
  if (address->sa_family == AF_INET6) {
    struct sockaddr_in6 own = *(const struct sockaddr_in6*)address;
    if (IN6_IS_ADDR_UNSPECIFIED(&own.sin6_addr)) own.sin6_addr = in6addr_loopback;
    return (int)syscall(SYS_bind, socket, &own, sizeof(own));
  }
  return (int)syscall(SYS_bind, socket, address, size);
}
