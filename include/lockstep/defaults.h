#ifndef LOCKSTEP_DEFAULTS_H_
#define LOCKSTEP_DEFAULTS_H_

#include <cstdint>

// The defaults that the command, C++ and Python share. The other options that they share are 0 or empty unless set.
namespace lockstep::defaults {

inline constexpr char kComm[] = "auto";
inline constexpr char kStrategy[] = "ddp";
inline constexpr char kReduction[] = "ordered";
inline constexpr char kCompression[] = "none";
inline constexpr double kBucketMb = 25;
inline constexpr double kFusionThresholdMb = 128;
inline constexpr double kCycleTimeMs = 1;
inline constexpr double kTimeout = 120;
inline constexpr int64_t kThreads = 1;
inline constexpr bool kDeterministic = true;
inline constexpr int64_t kKeepCheckpoints = 3;
inline constexpr int64_t kBatchSize = 32;
inline constexpr bool kReshuffle = true;

}  // namespace lockstep::defaults

#endif  // LOCKSTEP_DEFAULTS_H_
