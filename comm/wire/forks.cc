#include "comm/wire/forks.h"

#include <pthread.h>
#include <sys/stat.h>

#include <map>
#include <mutex>

namespace lockstep::comm {
namespace {

std::mutex mutex;
// By descriptor. The inode tells whether the number has been reused since. Threads may outlive static destructors.
auto& inodes = *new std::map<int, ino_t>;

ino_t SocketInode(int descriptor) {
  struct stat info = {};
  return fstat(descriptor, &info) == 0 && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
}

void CloseInChild() {
  for (const auto [descriptor, inode] : inodes) {
    if (inode != 0 && SocketInode(descriptor) == inode) close(descriptor);
  }
  mutex.unlock();
}

}  // namespace

void KeepFromForks(const Descriptor& socket) {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, CloseInChild);
  const std::lock_guard lock(mutex);
  inodes[socket.get()] = SocketInode(socket.get());
}

}  // namespace lockstep::comm
