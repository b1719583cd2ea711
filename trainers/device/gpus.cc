#include "trainers/device/gpus.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace lockstep::trainers {
namespace {

// Values of the driver API's CUresult and CUdevice_attribute, which its ABI fixes.
constexpr int kStubLibrary = 34, kNoDevice = 100, kSymbolNotFound = 500;
constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76;

// Calls driver functions by name until one fails.
class Driver {
 public:
  explicit Driver(void* library) : library_(library) {}

  template <typename... Arguments>
  void operator()(const char* name, Arguments... arguments) {
    if (result_ != 0) return;
    auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    result_ = function == nullptr ? kSymbolNotFound : function(arguments...);
    last_ = name;
  }

  int result() const { return result_; }

  std::string Problem() const {
    const char* text = "unknown error";
    Driver fresh(library_);
    fresh("cuGetErrorString", result_, &text);
    return absl::StrCat(last_, " failed with error ", result_, ": ", text == nullptr ? "unknown error" : text);
  }

 private:
  void* library_;
  int result_ = 0;
  const char* last_ = "";
};

Gpu Describe(Driver& driver, int index) {
  int device = 0, major = 0, minor = 0;
  std::array<char, 256> name = {};
  std::array<char, 16> uuid = {};
  size_t memory = 0;
  driver("cuDeviceGet", &device, index);
  driver("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
  driver("cuDeviceGetUuid_v2", uuid.data(), device);  // This version tells MIG instances apart.
  driver("cuDeviceGetAttribute", &major, kCapabilityMajor, device);
  driver("cuDeviceGetAttribute", &minor, kCapabilityMinor, device);
  driver("cuDeviceTotalMem_v2", &memory, device);
  std::string hex = absl::BytesToHexString({uuid.data(), uuid.size()});
  for (const size_t dash : {20, 16, 12, 8}) hex.insert(dash, "-");
  return {name.data(), "GPU-" + hex, 10 * major + minor, memory};
}

}  // namespace

GpuSurvey SurveyGpus() {
  GpuSurvey survey;
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return survey;
  Driver driver(library);
  int count = 0;
  driver("cuDriverGetVersion", &survey.driver_version);
  driver("cuInit", 0U);
  driver("cuDeviceGetCount", &count);
  for (int index = 0; index < count; ++index) survey.gpus.push_back(Describe(driver, index));
  if (driver.result() == kStubLibrary) return {};
  if (driver.result() != 0) survey.gpus.clear();
  if (driver.result() != 0 && driver.result() != kNoDevice) survey.problem = driver.Problem();
  return survey;
}

void ParseArchitectures(std::string_view text, CudaBuild& build) {
  for (std::string_view word : absl::StrSplit(text, absl::ByAnyChar(";, \n"))) {
    if (absl::ConsumePrefix(&word, "code=sm_")) build.binaries.push_back(std::stoi(std::string(word)));
    if (absl::ConsumePrefix(&word, "code=compute_")) build.ptx.push_back(std::stoi(std::string(word)));
  }
}

std::string CudaVersionText(int version) { return absl::StrCat(version / 1000, ".", version % 1000 / 10); }

absl::Status CheckUsable(const Gpu& gpu, const GpuSurvey& survey, const CudaBuild& build) {
  if (build.runtime_version == 0) {
    return Invalid(
        "this machine has a GPU (", gpu.name, "), but Lockstep was built for the CPU only.\n",
        "Rebuild with `tools/bazel build --config=cuda //tools:lockstep`, or train on the CPU with --device=cpu.");
  }
  // Within a major version, any driver runs any runtime's machine code.
  if (survey.driver_version / 1000 < build.runtime_version / 1000) {
    return Invalid("the NVIDIA driver is too old: it runs CUDA up to ", CudaVersionText(survey.driver_version),
                   ", and this build needs ", build.runtime_version / 1000,
                   ".\nUpdate the driver, or build against an older LibTorch with LIBTORCH_ROOT.");
  }
  const auto runs = [&](int code) { return code / 10 == gpu.capability / 10 && code <= gpu.capability; };
  const auto compiles = [&](int code) {
    return code <= gpu.capability && survey.driver_version >= build.runtime_version;
  };
  if (build.binaries.empty() || std::ranges::any_of(build.binaries, runs) || std::ranges::any_of(build.ptx, compiles)) {
    return absl::OkStatus();
  }
  return Invalid("this build has no code for the ", gpu.name, " (sm_", gpu.capability, "), only for sm_",
                 absl::StrJoin(build.binaries, ", sm_"),
                 ".\nBuild against a LibTorch that has: --config=cuda's, or your own with LIBTORCH_ROOT.");
}

absl::Status CheckDistinct(const std::vector<std::string>& uuids) {
  std::map<std::string, size_t> owners;
  for (size_t rank = 0; rank < uuids.size(); ++rank) {
    if (const auto [owner, first] = owners.emplace(uuids[rank], rank); !first) {
      return Invalid("ranks ", owner->second, " and ", rank, " share one GPU (", uuids[rank],
                     "), which NCCL refuses.\n",
                     "Start one process a GPU, and it runs its replicas in turn; or use --comm=gloo or --comm=mpi.");
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::trainers
