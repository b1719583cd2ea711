#include "comm/membership/diagnosis.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep::comm {
namespace {

constexpr size_t kMostListed = 8;
constexpr char kCheckNetwork[] =
    "\nCheck the plugin's network (firewall, --interface), or raise --timeout if it is that slow.";
constexpr char kSameOrder[] = "\nEvery rank must run the same collectives in the same order, so as many batches too.";

// Ranks that share a text, in the order of their first Add.
class Groups {
 public:
  void Add(const std::string& text, int rank) {
    const auto [entry, added] = index_.emplace(text, groups_.size());
    if (added) groups_.emplace_back(text, std::vector<int>());
    groups_[entry->second].second.push_back(rank);
  }
  size_t size() const { return groups_.size(); }
  // No Add may follow.
  void PutRarestFirst() {
    std::ranges::stable_sort(groups_, {}, [](const auto& group) { return group.second.size(); });
  }

  template <typename Format>
  std::string Join(std::string_view separator, Format format) const {
    std::vector<std::string> parts;
    for (const auto& [text, ranks] : groups_) {
      if (parts.size() == kMostListed) {
        parts.push_back(absl::StrCat(size() - kMostListed, " more"));
        break;
      }
      parts.push_back(format(text, ranks));
    }
    return absl::StrJoin(parts, separator);
  }

 private:
  std::map<std::string, size_t> index_;
  std::vector<std::pair<std::string, std::vector<int>>> groups_;
};

// By communicator, the most collectives that any rank has started.
std::vector<uint64_t> MostStarted(const std::vector<Activity>& activities) {
  std::vector<uint64_t> most;
  for (const Activity& one : activities) {
    most.resize(std::max(most.size(), one.progress.size()));
    for (size_t i = 0; i < one.progress.size(); ++i) most[i] = std::max(most[i], one.progress[i].started);
  }
  return most;
}

// Whether all ranks are in collectives of one communicator that match, so that only bytes can be missing. Some may be a
// collective ahead, as it needn't end on all at once.
bool WaitForBytes(const std::vector<Activity>& activities) {
  std::set<size_t> communicators;
  std::map<uint64_t, std::string> pending;  // By the number of collectives before it.
  for (const Activity& one : activities) {
    const auto busy = std::ranges::find_if(one.progress, [](const Progress& any) { return !any.pending.empty(); });
    if (busy == one.progress.end()) return false;
    communicators.insert(busy - one.progress.begin());
    if (pending.emplace(busy->finished, busy->pending).first->second != busy->pending) return false;
  }
  return communicators.size() == 1;
}

std::string Seconds(double seconds) { return absl::StrFormat("%.*f s", seconds < 10 ? 1 : 0, seconds); }

}  // namespace

bool Activity::InCollective() const {
  return std::ranges::any_of(progress, [](const Progress& one) { return !one.pending.empty(); });
}

std::string Activity::Describe() const {
  uint64_t finished = 0;
  for (const Progress& one : progress) {
    if (!one.pending.empty()) return "in " + one.pending;
    finished += one.finished;
  }
  const std::string doing = round.empty() ? "busy" : round == kLeave || round == kGoodbye ? "leaving" : "in " + round;
  return absl::StrCat(doing, " after ", Counted(finished, "collective"));
}

std::string NameRanks(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? absl::StrCat(ranks[first]) : absl::StrCat(ranks[first], "-", ranks[last]));
  }
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ", absl::StrJoin(runs, ", "));
}

std::string NameRanks(const std::vector<int>& ranks, const std::vector<std::string>& hosts) {
  Groups groups;
  for (const int rank : ranks) groups.Add(hosts[rank], rank);
  return groups.Join(" and ", [](const auto& host, const auto& some) { return NameRanks(some) + " on " + host; });
}

std::string Whereabouts(const std::vector<Activity>& activities, const std::vector<std::string>& hosts) {
  Groups groups;
  for (size_t rank = 0; rank < activities.size(); ++rank) groups.Add(activities[rank].Describe(), rank);
  return "\n  " + groups.Join("\n  ", [&](const auto& doing, const auto& ranks) {
    return absl::StrCat(NameRanks(ranks, hosts), ": ", doing);
  });
}

absl::Status CheckInStep(const std::vector<Activity>& activities, const std::vector<std::string>& hosts) {
  std::vector<int> gone, behind;
  std::set<std::string> rounds;
  for (const Activity& one : activities) {
    if (!one.round.empty()) rounds.insert(one.round);
  }
  const std::vector<uint64_t> most = MostStarted(activities);
  for (size_t rank = 0; rank < activities.size(); ++rank) {
    const Activity& one = activities[rank];
    if (one.round.empty()) continue;
    bool others_go_on = one.round == kLeave && rounds.size() > 1;
    for (size_t i = 0; i < one.progress.size(); ++i) others_go_on |= one.progress[i].started < most[i];
    if (others_go_on) (one.round == kLeave ? gone : behind).push_back(rank);
  }
  if (gone.empty() && behind.empty() && rounds.size() <= 1) return absl::OkStatus();
  const std::string finding = !gone.empty()     ? NameRanks(gone, hosts) + " left while others went on."
                              : !behind.empty() ? NameRanks(behind, hosts) + " ran fewer collectives than others."
                                                : "the ranks are out of step.";
  return absl::FailedPreconditionError(absl::StrCat(finding, Whereabouts(activities, hosts), kSameOrder));
}

absl::Status CheckNotStuck(const std::vector<Activity>& activities, const std::vector<std::string>& hosts,
                           double seconds) {
  if (!std::ranges::all_of(activities, &Activity::Waiting)) return absl::OkStatus();
  const std::string first = activities[0].Describe();
  if (std::ranges::all_of(activities, [&](const Activity& one) { return one.Describe() == first; })) {
    return absl::UnavailableError(absl::StrCat("all ranks have been ", first, " for ", Seconds(seconds),
                                               ", and it doesn't finish.", kCheckNetwork));
  }
  if (WaitForBytes(activities)) {
    return absl::UnavailableError(absl::StrCat("no collective has finished for ", Seconds(seconds), ".",
                                               Whereabouts(activities, hosts), kCheckNetwork));
  }
  return absl::FailedPreconditionError(absl::StrCat("the ranks have waited for each other for ", Seconds(seconds), ".",
                                                    Whereabouts(activities, hosts), kSameOrder));
}

absl::Status DiedError(const std::vector<int>& ranks, const std::vector<std::string>& hosts) {
  return absl::UnavailableError(absl::StrCat(
      NameRanks(ranks, hosts), " died.\nA process was killed or crashed: see that host's output and kernel log."));
}

absl::Status SilentError(const std::vector<int>& ranks, const std::vector<std::string>& hosts, double seconds,
                         const std::string& whereabouts) {
  return absl::UnavailableError(absl::StrCat("no word from ", NameRanks(ranks, hosts), " for ", Seconds(seconds),
                                             ": a process is frozen or a link is cut. Last known:", whereabouts,
                                             "\nCheck that host and the network, or raise --timeout."));
}

absl::Status FirstError(const std::map<int, absl::Status>& errors, const std::vector<std::string>& hosts) {
  if (errors.empty()) return absl::OkStatus();
  const absl::Status& first = errors.begin()->second;
  std::vector<int> alike;
  for (const auto& [rank, error] : errors) {
    if (error == first) alike.push_back(rank);
  }
  return alike.size() == hosts.size() ? first : Prefixed(first, NameRanks(alike, hosts), ": ");
}

absl::Status LibraryError(const std::vector<std::pair<int, absl::Status>>& errors,
                          const std::vector<std::string>& hosts) {
  Groups groups;
  for (const auto& [rank, error] : errors) groups.Add(std::string(error.message()), rank);
  if (groups.size() == 1) return FirstError({errors.begin(), errors.end()}, hosts);
  groups.PutRarestFirst();
  bool first = true;
  const auto quote = [&](const std::string& message, std::vector<int> ranks) {
    std::ranges::sort(ranks);
    // Later lines give the way out, and one is enough.
    const size_t end = std::exchange(first, false) ? message.size() : message.find('\n');
    return absl::StrCat(NameRanks(ranks, hosts), ": ", message.substr(0, end));
  };
  return {errors[0].second.code(), groups.Join("\n", quote)};
}

absl::Status CheckSame(const std::vector<std::map<std::string, std::string>>& facts,
                       const std::vector<std::string>& hosts) {
  std::set<std::string> names;
  for (const auto& of_rank : facts) {
    for (const auto& [name, value] : of_rank) names.insert(name);
  }
  std::string lines;
  size_t differing = 0;
  for (const std::string& name : names) {
    Groups groups;
    for (size_t rank = 0; rank < facts.size(); ++rank) {
      const auto found = facts[rank].find(name);
      groups.Add(found == facts[rank].end() ? "missing" : "'" + found->second + "'", rank);
    }
    if (groups.size() == 1 || ++differing > kMostListed) continue;
    absl::StrAppend(&lines, "\n  ", name, " is ", groups.Join(", but ", [&](const auto& value, const auto& ranks) {
      return absl::StrCat(value, " for ", NameRanks(ranks, hosts));
    }));
  }
  if (differing == 0) return absl::OkStatus();
  if (differing > kMostListed) absl::StrAppend(&lines, "\n  and ", differing - kMostListed, " more");
  return Invalid("the ranks are not set up alike:", lines, "\nGive all nodes the same build, settings and data.");
}

}  // namespace lockstep::comm
