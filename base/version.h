#ifndef BASE_VERSION_H_
#define BASE_VERSION_H_

namespace lockstep {

inline constexpr char kVersion[] = "0.2.0";

// With the commit that it was built from, as in "0.2.0+1a2b3c4d5e6f". Edited sources add ".dirty".
const char* BuildVersion();

}  // namespace lockstep

#endif  // BASE_VERSION_H_
