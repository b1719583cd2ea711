#include "comm/membership/protocol.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace lockstep::comm {
namespace {

constexpr std::string_view kMutedPayload = "lockstep/muted";

class FieldReader {
 public:
  explicit FieldReader(const Fields& fields) : fields_(fields) {}

  bool done() const { return next_ >= fields_.size(); }
  std::string Text() { return done() ? "" : fields_[next_++]; }
  uint64_t Count() { return strtoull(Text().c_str(), nullptr, 10); }
  int Int() { return static_cast<int>(Count()); }
  bool Flag() { return Count() != 0; }
  Change::Cause Cause() { return std::min(static_cast<Change::Cause>(Count() & 7), Change::Cause::kExpelled); }
  absl::Status Error() {
    const absl::Status error = ReadStatus(Text());
    return error.ok() ? absl::UnknownError("a rank failed without giving a reason.") : error;
  }

 private:
  const Fields& fields_;
  size_t next_ = 0;
};

template <typename... Values>
Fields ToFields(const Values&... values) {
  return {absl::StrCat(values)...};
}

}  // namespace

Fields Hello::Write() const {
  return ToFields(version, job_id, rank, size, host, node_rank, pid, restarts, launcher_id, dead, Pack(marks),
                  local_rank, static_cast<int>(elasticity), max_nodes, joining);
}

Hello Hello::Read(const Fields& fields) {
  FieldReader in(fields);
  return {in.Text(),
          in.Text(),
          in.Int(),
          in.Int(),
          in.Text(),
          in.Text(),
          in.Int(),
          in.Int(),
          in.Text(),
          in.Flag(),
          Unpack(in.Text()),
          in.Int(),
          static_cast<Elasticity>(in.Int()),
          in.Int(),
          in.Flag()};
}

Fields Roster::Write() const {
  Fields fields =
      ToFields(static_cast<uint64_t>(timeout * 1000), address, rank, local_rank, Pack(start_up), changes.size());
  for (const Change& change : changes)
    fields.insert(fields.end(), {absl::StrCat(static_cast<int>(change.cause)), change.who, change.why});
  for (size_t i = 0; i < hosts.size(); ++i) fields.insert(fields.end(), {hosts[i], absl::StrCat(nodes[i])});
  return fields;
}

Roster Roster::Read(const Fields& fields) {
  FieldReader in(fields);
  Roster roster{.timeout = static_cast<double>(in.Count()) / 1000,
                .address = in.Text(),
                .rank = in.Int(),
                .local_rank = in.Int(),
                .start_up = Unpack(in.Text())};
  for (uint64_t left = in.Count(); left > 0 && !in.done(); --left)
    roster.changes.push_back({in.Cause(), in.Text(), in.Text()});
  while (!in.done()) {
    roster.hosts.push_back(in.Text());
    roster.nodes.push_back(in.Int());
  }
  return roster;
}

Fields Progress::Write(const std::vector<Progress>& all) {
  Fields fields;
  for (const Progress& one : all) {
    fields.insert(fields.end(), {absl::StrCat(one.started), absl::StrCat(one.finished), one.pending});
  }
  return fields;
}

std::vector<Progress> Progress::Read(const Fields& fields) {
  std::vector<Progress> all;
  for (FieldReader in(fields); !in.done();) all.push_back({in.Count(), in.Count(), in.Text()});
  return all;
}

Fields Complaint::Write() const { return ToFields(WriteStatus(error), from_library, agreed); }

Complaint Complaint::Read(const Fields& fields) {
  FieldReader in(fields);
  return {in.Error(), in.Flag(), in.Flag()};
}

Fields Verdict::Write() const {
  return ToFields(WriteStatus(error), speaker, exit_status.has_value(), exit_status.value_or(0));
}

Verdict Verdict::Read(const Fields& fields) {
  FieldReader in(fields);
  return {in.Error(), in.Flag(), in.Flag() ? std::optional(in.Int()) : std::nullopt};
}

Fields Withdrawal::Write() const { return ToFields(static_cast<int>(cause), why); }

Withdrawal Withdrawal::Read(const Fields& fields) {
  FieldReader in(fields);
  return {in.Cause(), in.Text()};
}

Fields Report::Write() const { return ToFields(static_cast<int>(event), address, static_cast<int>(code), local_rank); }

Report Report::Read(const Fields& fields) {
  FieldReader in(fields);
  return {static_cast<Event>(in.Int()), in.Text(), static_cast<absl::StatusCode>(in.Int()), in.Int()};
}

bool MayPass(absl::StatusCode code) {
  using enum absl::StatusCode;
  return code == kUnavailable || code == kAborted || code == kInternal || code == kUnknown ||
         code == kDeadlineExceeded || code == kDataLoss || code == kCancelled;
}

std::string WriteStatus(const absl::Status& status) { return Pack(ToFields(status.raw_code(), status.message())); }

absl::Status ReadStatus(std::string_view packed) {
  const Fields fields = Unpack(packed);
  FieldReader in(fields);
  const auto code = static_cast<absl::StatusCode>(in.Int());
  return {code, in.Text()};
}

absl::Status Muted(absl::Status error, bool muted) {
  if (muted) error.SetPayload(kMutedPayload, absl::Cord());
  return error;
}

bool IsMuted(const absl::Status& error) { return error.GetPayload(kMutedPayload).has_value(); }

}  // namespace lockstep::comm
