#include "comm/wire/signer.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"

namespace lockstep::comm {
namespace {

std::string Hmac(std::string_view key, std::string_view data) {
  std::string code(Signer::kBytes, '\0');
  ABSL_CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                  reinterpret_cast<const unsigned char*>(data.data()), data.size(),
                  reinterpret_cast<unsigned char*>(code.data()), nullptr) != nullptr);
  return code;
}

}  // namespace

std::string NewChallenge() {
  std::string challenge(Signer::kBytes, '\0');
  ABSL_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(challenge.data()), Signer::kBytes) == 1);
  return challenge;
}

Signer::Signer(std::string_view secret, std::string_view context) : key_(Hmac(secret, context)) {}

std::string Signer::Sign(uint32_t kind, std::string_view body) {
  // Each message has a key of its own, so that a large body need not be copied behind its number.
  return Hmac(Hmac(key_, absl::StrCat(count_++, " ", kind)), body);
}

bool Signer::Verify(uint32_t kind, std::string_view body, std::string_view signature) {
  return signature.size() == kBytes && CRYPTO_memcmp(Sign(kind, body).data(), signature.data(), kBytes) == 0;
}

}  // namespace lockstep::comm
