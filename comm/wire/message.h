#ifndef COMM_WIRE_MESSAGE_H_
#define COMM_WIRE_MESSAGE_H_

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace lockstep::comm {

using Fields = std::vector<std::string>;

// Several strings as one, and back. Unpack drops a malformed tail.
std::string Pack(std::span<const std::string> fields);
Fields Unpack(std::string_view packed);

// The fields of each kind follow it. These numbers, the frame and a kHello's first field never change, so that
// different releases can name each other.
enum class Kind : uint32_t {
  kNone,
  kHello,      // To the hub: a Hello.
  kVerdict,    // To a rank: a Verdict. The last message.
  kAccepted,   // To a rank: nothing. The hub waits for the others.
  kRoster,     // To a rank: a Roster. All have come.
  kHeartbeat,  // To the hub: the Progress of each communicator. To a rank: nothing.
  kSet,        // To the hub: key, value. To a rank: any number of those.
  kCollect,    // To the hub: route, name, value. To a rank: the values routed to it, or one for all alike.
  kComplaint,  // To the hub: a Complaint.
  kChallenge,  // With a secret, the first message each way, the rank's first: random bytes. All later ones are signed.
  kTraffic,    // To the hub: how many bytes the rank's plugins have received since its last kTraffic.
  // The rest are for open jobs.
  kInterruption,  // To a rank: a status that says who is gone. It is to regroup.
  kRegroup,       // To the hub: "admit" or nothing. A kRoster answers, once all that are left have sent it.
  kReady,         // To the hub, from a newcomer that has started up: its GPU. A kRoster admits it.
  kWithdrawal,    // To the hub: a Withdrawal. A kVerdict answers.
  kReport,        // To an agent: a Report.
};

struct Message {
  Kind kind;
  Fields fields;
  bool verified = false;  // Whether it came with the right signature.
};

// An encoded message, which many connections can share.
using Frame = std::shared_ptr<const std::string>;
Frame Encode(Kind kind, std::span<const std::string> fields = {});
Kind KindOf(const Frame& frame);
Message Decode(const Frame& frame);

// The start of a frame. The packed fields follow it.
struct FrameHeader {
  std::array<char, 4> magic = {'L', 'K', 'S', 'T'};
  Kind kind = Kind::kNone;
  uint64_t size = 0;
};

}  // namespace lockstep::comm

#endif  // COMM_WIRE_MESSAGE_H_
