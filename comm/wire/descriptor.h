#ifndef COMM_WIRE_DESCRIPTOR_H_
#define COMM_WIRE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace lockstep::comm {

// Owns a file descriptor, or with -1 none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() { Close(); }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  void Close() {
    if (valid()) close(std::exchange(fd_, -1));
  }

 private:
  int fd_ = -1;
};

}  // namespace lockstep::comm

#endif  // COMM_WIRE_DESCRIPTOR_H_
