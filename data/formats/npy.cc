#include "data/formats/npy.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace lockstep::data {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// The header is a Python dictionary: {'descr': '|u1', 'fortran_order': False, 'shape': (3, 28, 28), }
std::string_view TextAfterKey(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  return colon == std::string_view::npos ? "" : absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

absl::Status ParseType(std::string_view header, NpyArray& array) {
  std::string_view type = TextAfterKey(header, "descr");
  const bool quoted = absl::ConsumePrefix(&type, "'") || absl::ConsumePrefix(&type, "\"");
  type = quoted ? type.substr(0, std::min<size_t>(type.find_first_of("'\""), 8)) : "";
  array.big_endian = type.starts_with('>');
  for (const std::string_view known : {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}) {
    if (type.size() != 3 || !type.ends_with(known)) continue;
    array.kind = known[0];
    array.element_bytes = known[1] - '0';
    return absl::OkStatus();
  }
  const std::string what = !quoted               ? "records"
                           : type.ends_with('O') ? "pickled objects"
                                                 : absl::StrCat("values of type ", absl::CHexEscape(type));
  return Invalid(array.name, " holds ", what, ", not plain numbers.");
}

bool ParseShape(std::string_view header, NpyArray& array) {
  std::string_view text = TextAfterKey(header, "shape");
  if (!absl::ConsumePrefix(&text, "(")) return false;
  for (const std::string_view word : absl::StrSplit(text.substr(0, text.find(')')), ',', absl::SkipWhitespace())) {
    // Python 2 may write 28L.
    if (!absl::SimpleAtoi(absl::StripSuffix(word, "L"), &array.shape.emplace_back()) || array.shape.back() < 0)
      return false;
  }
  return array.shape.size() <= 64;
}

}  // namespace

double NpyArray::At(int64_t offset) const {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + offset * element_bytes, element_bytes);
  const int spare = 64 - 8 * element_bytes;
  if (big_endian) bits = __builtin_bswap64(bits) >> spare;
  if (kind == 'i') return static_cast<int64_t>(bits << spare) >> spare;
  if (kind != 'f') return bits;
  if (element_bytes == 2) return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  return element_bytes == 4 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : std::bit_cast<double>(bits);
}

std::string NpyArray::ShapeText() const { return absl::StrCat("(", absl::StrJoin(shape, ", "), ")"); }

absl::StatusOr<NpyArray> ParseNpy(const Blob& blob) {
  std::string_view rest = blob.bytes;
  if (!absl::ConsumePrefix(&rest, kMagic)) return WrongFormat(blob, "a NumPy array");
  absl::Status cut_short = Invalid(blob.name, " is cut short within its header.");
  if (rest.size() < 6) return cut_short;
  const int version = static_cast<uint8_t>(rest[0]);
  if (version < 1 || version > 3)
    return Invalid(blob.name, " has version ", version, " of the .npy format, and Lockstep reads 1 to 3.");
  const size_t length_bytes = version == 1 ? 2 : 4;
  size_t length = 0;
  std::memcpy(&length, rest.data() + 2, length_bytes);
  rest.remove_prefix(2 + length_bytes);
  if (rest.size() < length) return cut_short;
  const std::string_view header = rest.substr(0, length);
  NpyArray array = {.name = blob.name, .bytes = rest.substr(length)};
  if (!ParseShape(header, array)) return Invalid(blob.name, " has a damaged header.");
  RETURN_IF_ERROR(ParseType(header, array));

  const size_t rank = array.shape.size();
  array.strides.resize(rank);
  if (std::ranges::count(array.shape, 0) > 0) return array;
  const bool fortran_order = TextAfterKey(header, "fortran_order").starts_with("True");
  const int64_t held = array.bytes.size() / array.element_bytes;
  int64_t elements = 1;
  bool overflow = false;
  for (size_t step = 0; step < rank; ++step) {
    const size_t axis = fortran_order ? step : rank - 1 - step;
    array.strides[axis] = elements;
    overflow |= __builtin_mul_overflow(elements, array.shape[axis], &elements);
  }
  if (overflow || elements > held) {
    return Invalid(blob.name, " is cut short: its header promises the shape ", array.ShapeText(), ", it holds ", held,
                   " values.");
  }
  return array;
}

}  // namespace lockstep::data
