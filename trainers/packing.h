#ifndef TRAINERS_PACKING_H_
#define TRAINERS_PACKING_H_

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

// Numbers as the byte strings that ranks of one build exchange.
namespace lockstep::trainers {

inline std::string Pack(const std::vector<double>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)};
}

inline std::vector<double> Unpack(std::string_view bytes) {
  std::vector<double> values(bytes.size() / sizeof(double));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(double));
  return values;
}

}  // namespace lockstep::trainers

#endif  // TRAINERS_PACKING_H_
