#include "comm_plugins/shm/segment.h"

#include <sys/shm.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "comm_plugins/kit/store.h"

namespace lockstep::plugin {
namespace {

constexpr size_t kBytesOfAllRings = 64 << 20, kLeastRingBytes = 4 << 10, kMostRingBytes = 512 << 10;

struct Address {
  int64_t id;
  uint64_t token;
};

}  // namespace

Segment::Segment(int ranks)
    : ranks_(ranks),
      ring_bytes_(std::clamp(std::bit_floor(kBytesOfAllRings / (ranks_ * ranks_)), kLeastRingBytes, kMostRingBytes)) {}

Segment::~Segment() {
  if (header_ != nullptr) shmdt(header_);
}

bool Segment::Attach(int id) {
  void* memory = shmat(id, nullptr, 0);
  if (reinterpret_cast<intptr_t>(memory) != -1) header_ = static_cast<Header*>(memory);
  return header_ != nullptr;
}

Status Segment::Connect(const LockstepConfig& config) {
  const Store store(*config.store, DeadlineIn(config.timeout_ms));
  Address address = {};
  std::vector<char> told;
  if (config.rank == 0) {
    address.id = shmget(IPC_PRIVATE, bytes(), 0600 | SHM_NORESERVE);
    const int error = address.id >= 0 && Attach(address.id) ? 0 : errno;
    if (address.id >= 0) shmctl(address.id, IPC_RMID, nullptr);  // Linux still lets others attach it.
    if (error != 0) {
      return {LOCKSTEP_FAILED, "can't make " + std::to_string(bytes()) +
                                   " bytes of shared memory: " + std::strerror(error) + ".\nUse --comm=gloo."};
    }
    std::random_device random;
    header_->token = address.token = uint64_t{random()} << 32 | random();
    PLUGIN_RETURN_IF_ERROR(store.Set("segment", {reinterpret_cast<const char*>(&address), sizeof address}));
  } else {
    PLUGIN_RETURN_IF_ERROR(store.Get("segment", told));
    std::memcpy(&address, told.data(), std::min(told.size(), sizeof address));
    if (!Attach(address.id) || header_->token != address.token) {
      return {LOCKSTEP_FAILED,
              "rank 0's shared memory is out of reach. It has ended, or runs on another host or in another "
              "container.\nAcross those, use --comm=gloo."};
    }
  }
  PLUGIN_RETURN_IF_ERROR(store.Set("attached" + std::to_string(config.rank), std::string_view("yes")));
  for (int rank = 0; rank < config.size; ++rank)
    PLUGIN_RETURN_IF_ERROR(store.Get("attached" + std::to_string(rank), told));
  return {};
}

}  // namespace lockstep::plugin
