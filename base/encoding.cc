#include "base/encoding.h"

#include <unicode/ucnv.h>

#include "base/status.h"

namespace lockstep {

absl::StatusOr<std::string_view> AsUtf8(std::string_view file, std::string_view bytes, std::string& storage) {
  UErrorCode status = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), bytes.size(), &mark, &status);
  const std::string_view text = bytes.substr(mark);
  if (encoding == nullptr || std::string_view(encoding) == "UTF-8") return text;
  const icu::LocalUConverterPointer converter(ucnv_open(encoding, &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
  const auto convert = [&] {
    status = U_ZERO_ERROR;
    return ucnv_toAlgorithmic(UCNV_UTF8, converter.getAlias(), storage.data(), storage.size(), text.data(), text.size(),
                              &status);
  };
  storage.resize(convert());  // With too little room, ICU says how much it needs.
  convert();
  if (U_FAILURE(status)) return Invalid(file, " is not valid ", encoding, ".\nIt may be cut short. Save it again.");
  return storage;
}

}  // namespace lockstep
