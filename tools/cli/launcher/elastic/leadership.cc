#include "tools/cli/launcher/elastic/leadership.h"

#include <fcntl.h>

#include <cerrno>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "comm/control/network.h"
#include "trainers/record/record.h"

namespace lockstep::tools {
namespace {

constexpr char kEnded[] = "ended with ";

struct flock WholeFile() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

}  // namespace

Leadership::Leadership(const Cluster& cluster, const std::filesystem::path& folder)
    : path_(folder.empty() || cluster.nnodes == 1 ? "" : folder / trainers::kLeaderFile),
      first_master_addr_(cluster.master_addr),
      master_addr_(cluster.master_addr) {
  leads_ = cluster.nnodes == 1 || (cluster.numbered && cluster.node_rank == 0);
  if (!leads_ && !cluster.numbered && comm::IsThisHost(cluster.master_addr)) {
    claim_ = comm::ListenLocal(absl::StrCat("leader at ", cluster.master_addr, ":", cluster.master_port))
                 .value_or(comm::Descriptor());
    leads_ = claim_.valid();
  }
  if (leads_ && !path_.empty() && MakeFolders(folder).ok()) {
    file_ = comm::Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    // Without locks nobody sees one, and so nobody takes over.
    leads_ = TryToLock() || (errno != EAGAIN && errno != EACCES) || !file_.valid();
  }
  leads_ ? Publish("") : static_cast<void>(Refresh(""));
}

bool Leadership::TryToLock() {
  struct flock lock = WholeFile();
  return file_.valid() && fcntl(file_.get(), F_OFD_SETLK, &lock) == 0;
}

void Leadership::Publish(const std::string& text) const {
  if (file_.valid() && ftruncate(file_.get(), 0) == 0 && pwrite(file_.get(), text.data(), text.size(), 0) >= 0)
    fsync(file_.get());
}

void Leadership::End(int status) const {
  if (leads_) Publish(absl::StrCat(kEnded, status));
}

bool Leadership::Refresh(const std::string& own_address) {
  if (leads_ || path_.empty()) return false;
  if (!file_.valid()) file_ = comm::Descriptor(open(path_.c_str(), O_RDWR | O_CLOEXEC));
  struct flock lock = WholeFile();
  if (!file_.valid() || fcntl(file_.get(), F_OFD_GETLK, &lock) != 0) return false;
  const bool held = lock.l_type != F_UNLCK;
  saw_leader_ |= held;
  const absl::StatusOr<std::string> text = ReadFile(path_);
  if (!saw_leader_ || !text.ok()) return false;
  if (std::string_view rest = *text; absl::ConsumePrefix(&rest, kEnded)) {
    if (int status = 0; !held && absl::SimpleAtoi(rest, &status)) final_status_ = status;
    return final_status_.has_value();
  }
  if (held) {
    const std::string address = text->empty() ? first_master_addr_ : *text;
    return std::exchange(master_addr_, address) != address;
  }
  if (own_address.empty() || !TryToLock()) return false;
  leads_ = took_over_ = true;
  Publish(master_addr_ = own_address);
  return true;
}

}  // namespace lockstep::tools
