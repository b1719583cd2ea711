#include "models/torch_errors.h"

#include <c10/util/Exception.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace lockstep::models {
namespace {

absl::Status OutOfMemory(std::string_view where, std::string_view detail) {
  return absl::ResourceExhaustedError(
      absl::StrCat(where, " is out of memory. ", detail,
                   "\nHalve the batch size and accumulate twice as many batches "
                   "(--batch-size, --accumulate), or free the memory that others hold."));
}

absl::Status Describe(std::string_view message) {
  message = absl::StripAsciiWhitespace(message.substr(0, message.find("\nException raised from ")));
  if (absl::StrContains(message, "can't allocate memory")) {
    return OutOfMemory("This machine", message.substr(message.find("can't allocate memory")));
  }
  if (absl::StrContains(message, "out of memory") || absl::StrContains(message, "_STATUS_ALLOC_FAILED")) {
    const bool of_gpu = absl::StrContains(message, "CUDA") || absl::StrContains(message, "_STATUS_ALLOC_FAILED");
    return OutOfMemory(of_gpu ? "The GPU" : "This machine",
                       message.substr(0, std::min(message.find(" Including non-PyTorch"), message.find('\n'))));
  }
  if (const size_t end = message.find(" does not have a deterministic implementation"); end != message.npos) {
    const std::string_view before = message.substr(0, end);
    return absl::InvalidArgumentError(
        absl::StrCat("the model uses ", before.substr(before.find_last_of(" \n") + 1),
                     ", for which PyTorch has no deterministic GPU kernel.\nReplace it, or give up the same bits with "
                     "--no-deterministic."));
  }
  // TorchScript puts the cause after its traceback.
  if (const size_t cause = message.rfind("RuntimeError: "); cause != message.npos) message.remove_prefix(cause + 14);
  return absl::InternalError(message);
}

}  // namespace

absl::Status CatchTorchErrors(absl::FunctionRef<absl::Status()> body) {
  try {
    return body();
  } catch (const c10::Error& error) {
    return Describe(error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    return OutOfMemory("This machine", "");
  } catch (const std::exception& error) {
    return Describe(error.what());
  }
}

}  // namespace lockstep::models
