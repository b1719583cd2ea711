#ifndef BASE_VERSION_H_
#define BASE_VERSION_H_

namespace lockstep {

inline constexpr char kVersion[] = "0.1.0";

}  // namespace lockstep

#endif  // BASE_VERSION_H_
