#include "data/digest.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>

#include "absl/crc/crc32c.h"
#include "absl/strings/escaping.h"
#include "base/status.h"
#include "data/image_source.h"

namespace lockstep::data {

absl::StatusOr<std::string> ContentDigest(const Dataset& dataset) {
  const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context(EVP_CIPHER_CTX_new(),
                                                                                EVP_CIPHER_CTX_free);
  constexpr std::array<unsigned char, 16> kZeros = {};  // The key, and the nonce.
  bool ok = context && EVP_EncryptInit_ex(context.get(), EVP_aes_128_gcm(), nullptr, kZeros.data(), kZeros.data()) == 1;
  int written = 0;
  const auto add = [&](const auto& values) {
    for (std::span<const std::byte> bytes = std::as_bytes(std::span(values)); ok && !bytes.empty();) {
      const int size = std::min<size_t>(bytes.size(), 1 << 30);
      ok = EVP_EncryptUpdate(context.get(), nullptr, &written, reinterpret_cast<const unsigned char*>(bytes.data()),
                             size) == 1;
      bytes = bytes.subspan(size);
    }
  };
  constexpr int64_t kSampled = 1000;
  std::optional<absl::crc32c_t> sample;
  for (const Split* split : {&dataset.train, &dataset.test}) {
    add(std::array{dataset.classes, split->count, split->height, split->width, split->channels});
    const std::string outline = split->source != nullptr ? split->source->outline() : "";
    add(outline);
    if (outline.empty())
      RETURN_IF_ERROR(ForEachChunk(*split, [&](const Split& chunk) { add(chunk.pixels), add(chunk.floats); }));
    for (int64_t image = 0; !outline.empty() && image < split->count; image += split->count / kSampled + 1) {
      ASSIGN_OR_RETURN(const Split one, ReadImage(*split, image));
      sample = absl::ExtendCrc32c(sample.value_or(absl::crc32c_t(0)),
                                  {reinterpret_cast<const char*>(one.pixels.data()), one.pixels.size()});
    }
    add(split->labels);
  }
  std::string tag(16, '\0');
  ok = ok && EVP_EncryptFinal_ex(context.get(), reinterpret_cast<unsigned char*>(tag.data()), &written) == 1 &&
       EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_GCM_GET_TAG, tag.size(), tag.data()) == 1;
  if (!ok) return absl::InternalError("OpenSSL has no AES-GCM for the data's digest.\nCheck OPENSSL_CONF.");
  return absl::BytesToHexString(tag) +
         (sample ? absl::StrCat(absl::Hex(static_cast<uint32_t>(*sample), absl::kZeroPad8)) : "");
}

}  // namespace lockstep::data
