#ifndef DATA_FORMATS_PICKLE_H_
#define DATA_FORMATS_PICKLE_H_

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "data/formats/unpack.h"

namespace lockstep::data {

// What a pickle describes. A call is only recorded: nothing is imported or run. Values may form cycles.
struct PickleValue {
  enum class Kind { kNone, kInteger, kText, kSequence, kDictionary, kGlobal, kCall };

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  std::string_view text;  // Of a string or bytes, or a global's name. Points into the file.
  // A sequence's items; a dictionary's keys and values in turn; a call's function, its arguments and any state.
  std::vector<const PickleValue*> items;

  // Both give a value of kind kNone where there is no such item, so that look-ups can be chained.
  const PickleValue& operator[](size_t index) const;
  const PickleValue& Find(std::string_view key) const;
};

// Reads the part of protocols 2 to 5 that a dictionary of numbers, strings, lists and NumPy arrays needs. The result is
// one of `values`, and `blob` must outlive it.
absl::StatusOr<const PickleValue*> ParsePickle(const Blob& blob, std::deque<PickleValue>& values);

}  // namespace lockstep::data

#endif  // DATA_FORMATS_PICKLE_H_
