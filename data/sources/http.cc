#include "data/sources/http.h"

#include <curl/curl.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/version.h"

namespace lockstep::data {
namespace {

struct Transfer {
  CURL* curl;
  absl::FunctionRef<void(int64_t, int64_t)> progress;
  const HttpLimits& limits;
  std::string body;
  // When the speed was last measured, and the size of `body` then.
  std::chrono::steady_clock::time_point measured = std::chrono::steady_clock::now();
  size_t measured_bytes = 0;
  absl::Status crawling;
};

absl::Status CheckSpeed(Transfer& transfer, int64_t total) {
  const auto now = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>(now - transfer.measured).count();
  if (transfer.limits.most_seconds == 0 || seconds < transfer.limits.stall_seconds) return absl::OkStatus();
  const int64_t bytes = transfer.body.size();
  const double speed = (bytes - transfer.measured_bytes) / seconds;
  transfer.measured = now;
  transfer.measured_bytes = bytes;
  // Of a body of unknown size, as much again is taken to be left.
  const double left = (total > 0 ? total - bytes : bytes) / speed;
  if (left <= transfer.limits.most_seconds) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrFormat("at %.1f kB/s it would take another %.0f minutes", speed / 1e3, left / 60));
}

size_t Receive(char* bytes, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  transfer.body.append(bytes, size);
  curl_off_t total = 0;
  curl_easy_getinfo(transfer.curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
  transfer.progress(transfer.body.size(), total > 0 ? total : 0);
  transfer.crawling = CheckSpeed(transfer, total);
  return transfer.crawling.ok() ? size : CURL_WRITEFUNC_ERROR;
}

}  // namespace

std::optional<std::filesystem::path> FindCertificates(const std::filesystem::path& root) {
  for (const char* variable : {"CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') return value;
  }
  for (const char* file : {
           "etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
           "etc/pki/tls/certs/ca-bundle.crt",                   // Red Hat
           "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
           "etc/ssl/ca-bundle.pem",                             // SUSE
           "etc/ssl/cert.pem",
       }) {
    if (access((root / file).c_str(), R_OK) == 0) return root / file;
  }
  return std::nullopt;
}

absl::StatusOr<std::string> HttpGet(const std::string& url, const HttpLimits& limits,
                                    absl::FunctionRef<void(int64_t, int64_t)> progress) {
  std::array<char, CURL_ERROR_SIZE> message = {};
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) return absl::InternalError("libcurl did not start");
  Transfer transfer = {.curl = curl, .progress = progress, .limits = limits};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, absl::StrCat("lockstep/", kVersion).c_str());
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, static_cast<long>(limits.stall_seconds));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, static_cast<long>(limits.stall_seconds));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 100L);
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(limits.max_bytes));
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, message.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (const auto certificates = FindCertificates()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, certificates->c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, certificates->c_str());
  }
  curl_easy_setopt(curl, CURLOPT_CAPATH, std::getenv("SSL_CERT_DIR"));
  const CURLcode result = curl_easy_perform(curl);
  if (result == CURLE_OK) return std::move(transfer.body);
  if (!transfer.crawling.ok()) return transfer.crawling;
  const bool untrusted = result == CURLE_SSL_CACERT_BADFILE || result == CURLE_PEER_FAILED_VERIFICATION;
  return absl::UnavailableError(absl::StrCat(message[0] != '\0' ? message.data() : curl_easy_strerror(result),
                                             untrusted ? " (SSL_CERT_FILE can name the certificates to trust)" : ""));
}

}  // namespace lockstep::data
