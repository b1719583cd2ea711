#include "base/encoding.h"

#include <unicode/ucnv.h>

namespace lockstep {

std::string_view AsUtf8(std::string_view bytes, std::string& storage) {
  UErrorCode status = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), bytes.size(), &mark, &status);
  const std::string_view text = bytes.substr(mark);
  // A conversion would replace invalid bytes, which the caller may want to refuse.
  if (encoding == nullptr || std::string_view(encoding) == "UTF-8") return text;
  const auto convert = [&] {
    status = U_ZERO_ERROR;
    return ucnv_convert("UTF-8", encoding, storage.data(), storage.size(), text.data(), text.size(), &status);
  };
  storage.resize(convert());  // With too little room, ICU says how much it needs.
  convert();
  return storage;
}

}  // namespace lockstep
