#include "comm/rendezvous/torchrun_store.h"

#include <cstdlib>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "comm/wire/network.h"

namespace lockstep::comm {
namespace {

constexpr char kKey[] = "lockstep/port";

template <typename Use>
absl::Status WithStore(const std::string& host, int port, Use use) {
  // TCPStore prints stack traces when it can't connect.
  RETURN_IF_ERROR(Prefixed(DialTcp({host}, port).status(), "torchrun's store doesn't answer: "));
  try {
    c10d::TCPStore store(
        host, {.port = static_cast<uint16_t>(port), .waitWorkers = false, .timeout = std::chrono::seconds(10)});
    return use(store);
  } catch (const c10::Error& error) {
    return absl::UnavailableError(absl::StrCat("torchrun's store failed: ", error.what_without_backtrace()));
  } catch (const std::exception& error) {
    return absl::UnavailableError(absl::StrCat("torchrun's store failed: ", error.what()));
  }
}

}  // namespace

absl::Status PublishPort(const std::string& store_host, int store_port, int port) {
  return WithStore(store_host, store_port, [&](c10d::Store& store) {
    store.set(kKey, absl::StrCat(port));
    // Setting gets no answer; this makes sure that it has arrived before the connection closes.
    store.wait({kKey});
    return absl::OkStatus();
  });
}

absl::StatusOr<int> ReadPublishedPort(const std::string& store_host, int store_port) {
  int port = 0;
  RETURN_IF_ERROR(WithStore(store_host, store_port, [&](c10d::Store& store) {
    if (!store.check({kKey})) return absl::UnavailableError("it has not announced itself in torchrun's store");
    port = static_cast<int>(strtol(store.get_to_str(kKey).c_str(), nullptr, 10));
    return absl::OkStatus();
  }));
  return port;
}

}  // namespace lockstep::comm
