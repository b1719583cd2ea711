#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "comm/abi/lockstep_comm.h"
#include "comm_plugins/conformance/checks.h"
#include "comm_plugins/conformance/rank.h"

namespace lockstep::conformance {
namespace {

using std::to_string;

// Past the points at which libraries and plugins cut a message up, with an odd tail.
constexpr size_t kChunkedBytes = (size_t{4} << 20) + 3;

struct Type {
  LockstepDataType id;
  const char* name;
  size_t size;
  // Makes sums need most of the type's bits, so that arithmetic in a narrower one shows. They are still exact.
  int64_t scale;
};

constexpr Type kTypes[] = {
    {LOCKSTEP_U8, "u8", 1, 21},
    {LOCKSTEP_I32, "i32", 4, (1 << 25) + 1},
    {LOCKSTEP_I64, "i64", 8, (int64_t{1} << 55) + 1},
    {LOCKSTEP_F16, "f16", 2, 129},
    {LOCKSTEP_BF16, "bf16", 2, 17},
    {LOCKSTEP_F32, "f32", 4, (1 << 19) + 1},
    {LOCKSTEP_F64, "f64", 8, (int64_t{1} << 47) + 1},
};
constexpr const char* kOpNames[] = {"sum", "prod", "min", "max"};

// The low bytes hold the value, which the type must represent exactly.
uint64_t Encode(LockstepDataType type, int64_t value) {
  const uint32_t single = std::bit_cast<uint32_t>(static_cast<float>(value));
  switch (type) {
    case LOCKSTEP_F16:
      return value == 0 ? 0 : (single >> 16 & 0x8000) | ((single & 0x7fffffff) - (112 << 23)) >> 13;
    case LOCKSTEP_BF16:
      return single >> 16;
    case LOCKSTEP_F32:
      return single;
    case LOCKSTEP_F64:
      return std::bit_cast<uint64_t>(static_cast<double>(value));
    default:
      return value;
  }
}

// 1, 2 or 3 times a scale, of either sign where the type has one.
int64_t Operand(const Type& type, LockstepReduceOp op, int rank, size_t index) {
  uint32_t hash = (index * 4 + rank + 1) * 2654435761u;
  hash = (hash ^ hash >> 15) * 2246822519u >> 16;
  const int64_t value = (hash % 3 + 1) * (op == LOCKSTEP_PROD ? 1 : type.scale);
  if (type.id == LOCKSTEP_U8) return op >= LOCKSTEP_MIN ? value * 4 : value;  // Past 127, to catch signed bytes.
  return hash & 8 ? -value : value;
}

void CheckAllReduce(Rank& self, const Type& type, LockstepReduceOp op, size_t count, bool in_place) {
  self.Begin(std::string("all_reduce: ") + kOpNames[op] + " of " + to_string(count) + " " + type.name +
             (in_place ? ", in place" : ""));
  Bytes own(count * type.size);
  Bytes expected(own.size());
  for (size_t i = 0; i < count; ++i) {
    int64_t total = Operand(type, op, 0, i);
    for (int rank = 1; rank < self.size; ++rank) {
      const int64_t next = Operand(type, op, rank, i);
      if (op == LOCKSTEP_SUM) total += next;
      if (op == LOCKSTEP_PROD) total *= next;
      if (op == LOCKSTEP_MIN) total = std::min(total, next);
      if (op == LOCKSTEP_MAX) total = std::max(total, next);
    }
    const uint64_t encoded[] = {Encode(type.id, Operand(type, op, self.rank, i)), Encode(type.id, total)};
    std::memcpy(&own[i * type.size], &encoded[0], type.size);
    std::memcpy(&expected[i * type.size], &encoded[1], type.size);
  }
  const Buffer send(self, own);
  const Buffer other(self, Pattern(own.size(), 0));
  const Buffer& receive = in_place ? send : other;
  self.Run([&](const LockstepCall* call, LockstepError* error) {
    return self.api.all_reduce(self.comm, send.data(), receive.data(), count, type.id, op, call, error);
  });
  receive.ExpectToHold(expected);
  if (!in_place) send.ExpectToHold(own);
}

void CheckSameBits(Rank& self) {
  self.Begin("all_reduce: sums that round must round alike on all ranks");
  constexpr size_t kCount = 1021;
  Bytes fractions = Pattern(kCount * sizeof(float), self.rank);
  for (size_t top = 3; top < fractions.size(); top += 4) fractions[top] = 0x3f;
  const Buffer sums(self, fractions);
  self.Run([&](const LockstepCall* call, LockstepError* error) {
    return self.api.all_reduce(self.comm, sums.data(), sums.data(), kCount, LOCKSTEP_F32, LOCKSTEP_SUM, call, error);
  });
  const Bytes own = sums.Read();
  self.Run([&](const LockstepCall* call, LockstepError* error) {
    return self.api.broadcast(self.comm, sums.data(), own.size(), 0, call, error);
  });
  sums.ExpectToHold(own);
}

void CheckBroadcast(Rank& self, size_t bytes, int root) {
  self.Begin("broadcast: " + to_string(bytes) + " bytes from rank " + to_string(root));
  const Buffer buffer(self, Pattern(bytes, self.rank));
  self.Run([&](const LockstepCall* call, LockstepError* error) {
    return self.api.broadcast(self.comm, buffer.data(), bytes, root, call, error);
  });
  buffer.ExpectToHold(Pattern(bytes, root));
}

void CheckAllGather(Rank& self, size_t bytes, bool in_place) {
  self.Begin("all_gather: " + to_string(bytes) + " bytes a rank" + (in_place ? ", in place" : ""));
  const Bytes expected = Pattern(bytes * self.size, 7);
  const Bytes own(expected.begin() + self.rank * bytes, expected.begin() + (self.rank + 1) * bytes);
  Bytes before(expected.size());
  if (in_place) std::ranges::copy(own, before.begin() + self.rank * bytes);
  const Buffer send(self, own);
  const Buffer receive(self, before);
  self.Run([&](const LockstepCall* call, LockstepError* error) {
    const uint8_t* const source = in_place ? receive.data() + self.rank * bytes : send.data();
    return self.api.all_gather(self.comm, source, receive.data(), bytes, call, error);
  });
  receive.ExpectToHold(expected);
  send.ExpectToHold(own);
}

struct Traffic {
  const char* name;
  size_t (*size)(int from, int to);
};

constexpr Traffic kTraffics[] = {
    {"nothing", [](int, int) -> size_t { return 0; }},
    {"equal sizes", [](int, int) -> size_t { return 1021; }},
    {"uneven sizes, some 0", [](int from, int to) -> size_t { return (from + 2 * to + 1) % 3 * 333; }},
    {"nothing to oneself", [](int from, int to) -> size_t { return from == to ? 0 : 70001 + from; }},
    {"only from rank 0 to rank 1", [](int from, int to) -> size_t { return from == 0 && to == 1 ? 5 : 0; }},
    {"chunked sizes", [](int from, int to) -> size_t { return (from + 1) % 2 == to ? kChunkedBytes : 1; }},
};

// Send regions overlap, each a few bytes past the last. Receive regions lie in reverse order, with gaps, behind them.
void CheckAllToAll(Rank& self, const Traffic& traffic, bool one_buffer) {
  self.Begin(std::string("all_to_all: ") + traffic.name + (one_buffer ? ", in one buffer" : ""));
  constexpr size_t kStep = 3;
  std::vector<LockstepRegion> to(self.size);
  std::vector<LockstepRegion> from(self.size);
  size_t end = 0;
  for (int peer = 0; peer < self.size; ++peer) {
    to[peer] = {peer * kStep, traffic.size(self.rank, peer)};
    end = std::max(end, to[peer].offset + to[peer].size);
  }
  for (int peer = self.size - 1; peer >= 0; --peer) {
    from[peer] = {end + kStep, traffic.size(peer, self.rank)};
    end = from[peer].offset + from[peer].size;
  }
  const Bytes own = Pattern(end, self.rank);
  Bytes expected = one_buffer ? own : Bytes(end);
  const Buffer send(self, own);
  const Buffer other(self, expected);
  const Buffer& receive = one_buffer ? send : other;
  for (int peer = 0; peer < self.size; ++peer) {
    const Bytes theirs = Pattern(self.rank * kStep + from[peer].size, peer);
    std::copy(theirs.begin() + self.rank * kStep, theirs.end(), expected.begin() + from[peer].offset);
  }
  self.Run([&](const LockstepCall* call, LockstepError* error) {
    const LockstepCode code =
        self.api.all_to_all(self.comm, send.data(), to.data(), receive.data(), from.data(), call, error);
    // The arrays are the plugin's only during the call.
    std::ranges::fill(to, LockstepRegion{});
    std::ranges::fill(from, LockstepRegion{});
    return code;
  });
  receive.ExpectToHold(expected);
  if (!one_buffer) send.ExpectToHold(own);
}

}  // namespace

void CheckResults(Rank& self) {
  for (const bool in_place : {false, true}) {
    for (const Type& type : kTypes) {
      for (const LockstepReduceOp op : {LOCKSTEP_SUM, LOCKSTEP_PROD, LOCKSTEP_MIN, LOCKSTEP_MAX}) {
        for (const size_t count : {0, 1, 3, 1021}) CheckAllReduce(self, type, op, count, in_place);
      }
    }
    const Type& type = kTypes[in_place ? LOCKSTEP_F32 : LOCKSTEP_F64];
    CheckAllReduce(self, type, LOCKSTEP_SUM, kChunkedBytes / type.size + 1, in_place);
    for (const size_t bytes : {0, 1, 1021, 70001}) CheckAllGather(self, bytes, in_place);
    for (const Traffic& traffic : kTraffics) CheckAllToAll(self, traffic, in_place);
  }
  CheckAllGather(self, kChunkedBytes / 2, true);
  for (int root = 0; root < self.size; ++root) {
    for (const size_t bytes : {0, 1, 1021}) CheckBroadcast(self, bytes, root);
  }
  CheckBroadcast(self, kChunkedBytes, self.size - 1);
  CheckSameBits(self);
}

}  // namespace lockstep::conformance
