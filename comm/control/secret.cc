#include "comm/control/secret.h"

#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/control/network.h"

namespace lockstep::comm {
namespace {

constexpr char kFileVariable[] = "LOCKSTEP_SECRET_FILE";
constexpr char kTrustVariable[] = "LOCKSTEP_TRUST_NETWORK";
constexpr char kHowToMake[] = "\nMake one with `openssl rand -hex 32`, and give all nodes the same.";

// Whoever overhears a handshake can try guesses at leisure.
constexpr size_t kLeastBytes = 16;
constexpr size_t kMostFileBytes = 4096;

absl::StatusOr<std::string> Checked(std::string_view text, std::string_view source) {
  text = absl::StripAsciiWhitespace(text);
  if (text.size() >= kLeastBytes) return std::string(text);
  return Invalid("the secret in ", source, " is shorter than ", kLeastBytes, " characters.", kHowToMake);
}

}  // namespace

absl::StatusOr<std::string> ReadSecret(const Variables& variables) {
  if (variables.contains(kSecretVariable) && variables.contains(kFileVariable)) {
    return Invalid(kSecretVariable, " and ", kFileVariable, " are both set.\nUnset one.");
  }
  if (variables.contains(kSecretVariable)) return Checked(variables.at(kSecretVariable), kSecretVariable);
  if (!variables.contains(kFileVariable)) return "";
  // The path stays out of messages, as it may be the secret itself in the wrong variable.
  const std::string source = absl::StrCat("the file that ", kFileVariable, " names");
  const std::string& path = variables.at(kFileVariable);
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return Invalid("can't read ", source, " on ", HostName(), ": ", error.message(), ".");
  if (size > kMostFileBytes) return Invalid(source, " holds more than ", kMostFileBytes, " bytes.", kHowToMake);
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  return Checked(text, source);
}

void NoteTrustInNetwork(const LaunchEnvironment& environment) {
  const bool private_port = IsLoopback(environment.master_addr) || environment.master_addr == "localhost";
  if (environment.one_host || private_port || environment.rank > 0 || environment.restarts > 0) return;
  if (std::getenv(kTrustVariable) != nullptr) return;
  setenv(kTrustVariable, "1", /*overwrite=*/0);
  PrintNote(absl::StrCat("this run trusts the network: whoever reaches its port can join it.\nSet ", kSecretVariable,
                         " or ", kFileVariable, " on all nodes to admit only your own processes."));
}

}  // namespace lockstep::comm
