#include "comm/wire/secret.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "comm/wire/network.h"
#include "comm/wire/signer.h"

namespace lockstep::comm {
namespace {

namespace fs = std::filesystem;

constexpr char kOwnFile[] = ".lockstep-secret";  // In the home folder.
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

absl::StatusOr<std::string> ReadSecretFile(const fs::path& path, std::string_view source) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error) return Invalid("can't read ", source, " on ", HostName(), ": ", error.message(), ".");
  if (size > kMostFileBytes) return Invalid(source, " holds more than ", kMostFileBytes, " bytes.", kHowToMake);
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  return Checked(text, source);
}

// Of several processes that make one at once, on any node, all end up with the first.
absl::Status MakeSecretFile(const fs::path& path) {
  std::string draft = path.string() + ".XXXXXX";
  const Descriptor file(mkstemp(draft.data()));  // For its owner alone.
  if (!file.valid()) return FileError("create", path);
  const absl::Cleanup remove = [&draft] { unlink(draft.c_str()); };
  RETURN_IF_ERROR(AppendToFile(draft, absl::BytesToHexString(NewChallenge()) + "\n"));
  RETURN_IF_ERROR(SyncToDisk(draft));
  return link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST ? absl::OkStatus() : FileError("create", path);
}

absl::StatusOr<std::string> ReadOwnSecret(const Variables& variables) {
  constexpr char kWaysOut[] =
      "\nA run across nodes needs a secret. Give all nodes the same in LOCKSTEP_SECRET_FILE or LOCKSTEP_SECRET, or on "
      "a "
      "private network set LOCKSTEP_TRUST_NETWORK=1.";
  std::string home = variables.contains("HOME") ? variables.at("HOME") : "";
  if (const passwd* user = home.empty() ? getpwuid(geteuid()) : nullptr) home = user->pw_dir;
  if (home.empty()) return Invalid("this user has no home folder on ", HostName(), ".", kWaysOut);
  const fs::path path = fs::path(home) / kOwnFile;
  if (std::error_code ignored; !fs::exists(path, ignored)) {
    if (const absl::Status made = MakeSecretFile(path); !made.ok()) return Invalid(made.message(), kWaysOut);
  }
  std::error_code error;
  const fs::perms shared = fs::status(path, error).permissions() & (fs::perms::group_all | fs::perms::others_all);
  if (!error && shared != fs::perms::none) {
    return Invalid("other users of ", HostName(), " may read or change the secret in ", path.string(),
                   ".\nRun: chmod 600 ", ShellQuoted(path.string()));
  }
  return ReadSecretFile(path, path.string());
}

}  // namespace

absl::StatusOr<std::string> ReadSecret(const Variables& variables) {
  if (variables.contains(kSecretVariable) && variables.contains(kFileVariable)) {
    return Invalid(kSecretVariable, " and ", kFileVariable, " are both set.\nUnset one.");
  }
  if (variables.contains(kSecretVariable)) return Checked(variables.at(kSecretVariable), kSecretVariable);
  // The path stays out of messages, as it may be the secret itself in the wrong variable.
  if (variables.contains(kFileVariable))
    return ReadSecretFile(variables.at(kFileVariable), absl::StrCat("the file that ", kFileVariable, " names"));
  if (variables.contains(kTrustVariable) && variables.at(kTrustVariable) == "1") return "";
  return ReadOwnSecret(variables);
}

std::string HowToShareSecret(const std::string& first_host, const Variables& variables) {
  for (const char* variable : {kSecretVariable, kFileVariable}) {
    if (variables.contains(variable)) return absl::StrCat("Give all nodes the same secret in ", variable, ".");
  }
  const std::string host = first_host.empty()                        ? "FIRST_NODE"
                           : first_host.find(':') == first_host.npos ? first_host
                                                                     : "[" + first_host + "]";
  return absl::StrCat("If it is your own run, copy its secret to this node: scp -p ",
                      ShellQuoted(absl::StrCat(host, ":", kOwnFile)), " ~/");
}

}  // namespace lockstep::comm
