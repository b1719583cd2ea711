#ifndef TRAINERS_PACKING_H_
#define TRAINERS_PACKING_H_

#include <string>
#include <string_view>

// Numbers and text as the byte strings that ranks of one build exchange.
namespace lockstep::trainers {

class Packer {
 public:
  Packer& Add(double value) { return bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value)), *this; }
  Packer& AddText(std::string_view text) { return Add(text.size()).bytes_.append(text), *this; }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Reads what a Packer was given, in that order. `bytes` outlive it.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  double Take() {
    double value = 0;
    TakeBytes(sizeof(value)).copy(reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }
  std::string_view TakeText() { return TakeBytes(Take()); }

 private:
  std::string_view TakeBytes(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_ = rest_.substr(count);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_PACKING_H_
