#include "comm_plugins/kit/reduce.h"

#include <bit>
#include <cstdint>

namespace lockstep::plugin {
namespace {

// The upper half of a float.
class Bfloat16 {
 public:
  explicit Bfloat16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    bits_ = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};

// Stores `Stored`, compares as `Ordered`, and adds and multiplies as `Arithmetic`.
template <typename Stored, typename Ordered, typename Arithmetic = Ordered>
void ReduceAs(LockstepReduceOp op, void* out, const void* a, const void* b, size_t count) {
  const auto apply = [&](auto combine) {
    for (size_t i = 0; i < count; ++i) {
      const auto x = static_cast<Ordered>(static_cast<const Stored*>(a)[i]);
      const auto y = static_cast<Ordered>(static_cast<const Stored*>(b)[i]);
      static_cast<Stored*>(out)[i] = static_cast<Stored>(combine(x, y));
    }
  };
  switch (op) {
    case LOCKSTEP_SUM:
      return apply([](Arithmetic x, Arithmetic y) { return x + y; });
    case LOCKSTEP_PROD:
      return apply([](Arithmetic x, Arithmetic y) { return x * y; });
    case LOCKSTEP_MIN:
      return apply([](Ordered x, Ordered y) { return y < x ? y : x; });
    default:
      return apply([](Ordered x, Ordered y) { return x < y ? y : x; });
  }
}

struct TypeEntry {
  size_t size;
  void (*reduce)(LockstepReduceOp, void*, const void*, const void*, size_t);
};

// By LockstepDataType.
constexpr TypeEntry kTypes[] = {
    {1, ReduceAs<uint8_t, uint8_t>},
    {4, ReduceAs<int32_t, int32_t, uint32_t>},
    {8, ReduceAs<int64_t, int64_t, uint64_t>},
    {2, ReduceAs<_Float16, float>},
    {2, ReduceAs<Bfloat16, float>},
    {4, ReduceAs<float, float>},
    {8, ReduceAs<double, double>},
};

}  // namespace

size_t ElementSize(LockstepDataType type) { return kTypes[type].size; }

void Reduce(LockstepDataType type, LockstepReduceOp op, void* out, const void* a, const void* b, size_t count) {
  kTypes[type].reduce(op, out, a, b, count);
}

}  // namespace lockstep::plugin
