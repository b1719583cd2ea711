#ifndef COMM_WIRE_SIGNER_H_
#define COMM_WIRE_SIGNER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::comm {

// Random bytes that one end of a connection asks the other to sign with.
std::string NewChallenge();

// Signs the messages that go one way over one connection, with HMAC-SHA-256. A signature fits only the same secret,
// `context` and place in the sequence, so no message can be replayed, reflected or moved to another connection.
class Signer {
 public:
  static constexpr size_t kBytes = 32;

  Signer(std::string_view secret, std::string_view context);

  std::string Sign(uint32_t kind, std::string_view body);
  bool Verify(uint32_t kind, std::string_view body, std::string_view signature);

 private:
  std::string key_;
  uint64_t count_ = 0;
};

}  // namespace lockstep::comm

#endif  // COMM_WIRE_SIGNER_H_
