#ifndef BASE_PACKING_H_
#define BASE_PACKING_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

// The one encoding of what processes send each other: a list of fields, each after its size in eight bytes.
namespace lockstep {

class Packer {
 public:
  Packer() = default;
  explicit Packer(std::string start) : bytes_(std::move(start)) {}

  Packer& AddText(std::string_view text) {
    const uint64_t size = text.size();
    bytes_.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(text);
    return *this;
  }
  Packer& Add(double value) { return AddText({reinterpret_cast<const char*>(&value), sizeof(value)}); }

  const std::string& bytes() const& { return bytes_; }
  std::string bytes() && { return std::move(bytes_); }

 private:
  std::string bytes_;
};

// Reads what a Packer was given, in that order. A malformed tail counts as the end. `bytes` outlive it.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.size() < sizeof(uint64_t) || NextSize() > rest_.size() - sizeof(uint64_t); }
  std::string_view TakeText() {
    if (empty()) return {};
    const std::string_view text = rest_.substr(sizeof(uint64_t), NextSize());
    rest_.remove_prefix(sizeof(uint64_t) + text.size());
    return text;
  }
  double Take() { return Read<double>(TakeText()); }

 private:
  template <typename Number>
  static Number Read(std::string_view bytes) {
    Number value = 0;
    bytes.copy(reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }
  uint64_t NextSize() const { return Read<uint64_t>(rest_); }

  std::string_view rest_;
};

}  // namespace lockstep

#endif  // BASE_PACKING_H_
