#ifndef BASE_ENCODING_H_
#define BASE_ENCODING_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lockstep {

// A file's text in UTF-8. PowerShell, Notepad and Excel save other encodings, and begin the file with a byte order
// mark. The result is a part of `bytes` if they are UTF-8, and else it lies in `storage`. They may have up to 1 GiB.
absl::StatusOr<std::string_view> AsUtf8(std::string_view file, std::string_view bytes, std::string& storage);

}  // namespace lockstep

#endif  // BASE_ENCODING_H_
