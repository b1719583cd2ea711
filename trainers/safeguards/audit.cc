#include "trainers/safeguards/audit.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "trainers/sync/checksum.h"

namespace lockstep::trainers {

absl::StatusOr<std::optional<Replicas>> Audit::BeginStep(Position position) {
  step_ = position.index + 1;
  if (!first_unchecked_) first_unchecked_ = step_;
  const bool due = insists_ || std::ceil(step_ * fraction_) > std::ceil((step_ - 1) * fraction_);
  engine_.set_checksummed(due);
  if (!due) return std::nullopt;
  noted_ = {};
  results_.clear();
  Collectives& collectives = group_.collectives();
  collectives.KeepChecksums();
  ASSIGN_OR_RETURN(buffers_, engine_.GatherBuffers());
  RETURN_IF_ERROR(collectives.Drain());
  return engine_.ReplicasOf((collectives.rank() + 1) % collectives.size());
}

void Audit::Note(int replica) {
  noted_.Add(replica).Add(Checksum(engine_.CurrentBuffers(), engine_.ReplicaChecksum()));
}

absl::StatusOr<std::vector<std::string>> Audit::Exchange(const std::string& more) {
  ASSIGN_OR_RETURN(std::vector<std::string> by_rank,
                   group_.job().AllGather(Packer().AddText(more).bytes() + std::exchange(noted_, {}).bytes()));
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    Unpacker message(by_rank[rank]);
    std::string rest(message.TakeText());
    while (!message.empty()) {
      const int replica = message.Take();
      results_[replica].push_back({rank, static_cast<uint32_t>(message.Take())});
    }
    by_rank[rank] = std::move(rest);
  }
  return by_rank;
}

absl::StatusOr<std::optional<int>> Audit::Compare() {
  RETURN_IF_ERROR(group_.collectives().Drain());
  const auto [sent, received] = group_.collectives().TakeChecksums();
  Packer transit;
  for (size_t peer = 0; peer < sent.size(); ++peer) transit.Add(sent[peer]).Add(received[peer]);
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank, Exchange(transit.bytes()));
  if (const absl::Status changed = CheckTransit(by_rank); !changed.ok()) return group_.job().Agree(changed);
  for (const auto& [replica, results] : results_) {
    if (results[0].checksum != results[1].checksum) return replica;
  }
  insists_ = false;
  first_unchecked_ = step_ + 1;
  if (journal_ != nullptr) journal_->AddAudit(step_);
  return std::nullopt;
}

absl::Status Audit::CheckTransit(const std::vector<std::string>& by_rank) const {
  std::vector<std::vector<double>> checksums(by_rank.size());
  for (size_t rank = 0; rank < by_rank.size(); ++rank) {
    for (Unpacker message(by_rank[rank]); !message.empty();) checksums[rank].push_back(message.Take());
  }
  const auto checksum = [&](int rank, int peer, bool received) { return checksums[rank].at(2 * peer + received); };
  for (int from = 0; from < std::ssize(by_rank); ++from) {
    for (int to = 0; to < std::ssize(by_rank); ++to) {
      if (checksum(from, to, false) == checksum(to, from, true)) continue;
      return absl::DataLossError(absl::StrCat("the audit of step ", step_, " found that what ", Name(from), " sent to ",
                                              Name(to), " arrived changed.\nSuspect the link, the ",
                                              group_.plugin().name, " plugin, or the memory of either.", Unchecked()));
    }
  }
  return absl::OkStatus();
}

absl::Status Audit::Judge(int replica) {
  comm::Job& job = group_.job();
  ASSIGN_OR_RETURN(const std::vector<std::string> devices, Exchange(group_.DeviceName()));
  const std::vector<Result>& results = results_[replica];
  std::map<uint32_t, std::set<int>> witnesses;
  for (const auto [rank, checksum] : results) witnesses[checksum].insert(rank);
  const auto support = [](const auto& entry) { return entry.second.size(); };
  const auto likeliest = std::ranges::max_element(witnesses, {}, support);
  const bool decided = std::ranges::count(witnesses, support(*likeliest), support) == 1;
  // Undecided, the two that first differed are the suspects.
  std::set<int> suspects;
  for (const auto [rank, checksum] : std::span(results).first(decided ? results.size() : 2)) {
    if (!decided || checksum != likeliest->first) suspects.insert(rank);
  }
  const std::string names = absl::StrJoin(suspects, " and ", [&](std::string* out, int rank) {
    absl::StrAppend(out, Name(rank), " with ", devices[rank]);
  });
  const std::string subject = absl::StrCat("replica ", replica, " of step ", step_);
  if (!decided) {
    return job.Agree(absl::FailedPreconditionError(
        absl::StrCat("the audit got different results for ", subject, " from ", names, ".\n",
                     job.size() < 3 ? "It takes three processes to tell who is wrong. " : "No result has a majority. ",
                     "A program that draws from a generator of its own also differs.", Unchecked())));
  }
  ASSIGN_OR_RETURN(const std::string discarded, DiscardStepsOf(suspects));
  if (!expel_) {
    return job.Agree(absl::FailedPreconditionError(absl::StrCat(
        "the audit found that ", names, " computed ", subject, " wrongly. That step is in no checkpoint.", discarded)));
  }
  if (suspects.contains(job.rank())) {
    expel_(absl::FailedPreconditionError(
        absl::StrCat("computed ", subject, " wrongly with ", devices[job.rank()], ", as the audit found.", discarded)));
  }
  // This can't end without the culprit.
  return job.Gather("").status();
}

// Returns what to tell the user, if any steps are in doubt. A newcomer has had no part in the earlier ones.
absl::StatusOr<std::string> Audit::DiscardStepsOf(const std::set<int>& culprits) {
  comm::Job& job = group_.job();
  ASSIGN_OR_RETURN(const std::vector<std::string> by_rank,
                   job.AllGather(absl::StrCat(first_unchecked_.value_or(step_))));
  int64_t first = step_;
  for (const int rank : culprits) first = std::min<int64_t>(first, std::stoll(by_rank[rank]));
  if (first == step_) return "";
  goes_back_ = true;
  RETURN_IF_ERROR(await_checkpoint_());
  RETURN_IF_ERROR(job.Agree(journal_ != nullptr ? journal_->DiscardAfter(first - 1) : absl::OkStatus()));
  return absl::StrCat("\nThe steps from ", first,
                      " on may be wrong too, so the run goes on only from a checkpoint before them.");
}

std::string Audit::Name(int rank) const { return absl::StrCat("rank ", rank, " on ", group_.job().hosts()[rank]); }

std::string Audit::Unchecked() const {
  if (first_unchecked_ == step_) return "";
  return absl::StrCat("\nThe steps since the last audit may be wrong too. Check them on other hardware with ",
                      "`lockstep verify --steps=", *first_unchecked_, ":", step_ - 1, "`.");
}

}  // namespace lockstep::trainers
