#include "trainers/sync/timeline.h"

#include <chrono>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace lockstep::trainers {

int64_t Timeline::Now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Timeline::Record(Timeline* timeline, std::string_view name, std::string_view suffix, Track track, int64_t begin) {
  if (timeline == nullptr) return;
  const int64_t end = Now();
  const std::lock_guard lock(timeline->mutex_);
  if (timeline->entries_.size() < kMostSpans)
    timeline->entries_.push_back({absl::StrCat(name, suffix), track, begin, end});
}

bool Timeline::full() {
  const std::lock_guard lock(mutex_);
  return entries_.size() == kMostSpans;
}

// Span names are the trainer's own, so they need no escaping.
std::string Timeline::Events(int rank, int64_t origin) {
  std::string events =
      absl::StrFormat(R"({"ph":"M","name":"process_name","pid":%d,"args":{"name":"rank %d"}})", rank + 1, rank);
  // Viewers take thread numbers to be unique, and the one that equals its process's for the main thread.
  const auto thread = [&](Track track) { return rank + 1 + (track == Track::kTraining ? 0 : 1'000'000); };
  for (const auto& [track, name] :
       {std::pair(Track::kTraining, "training"), {Track::kCommunication, "communication"}}) {
    absl::StrAppendFormat(&events,
                          ",\n"
                          R"({"ph":"M","name":"thread_name","pid":%d,"tid":%d,"args":{"name":"%s"}})",
                          rank + 1, thread(track), name);
  }
  const std::lock_guard lock(mutex_);
  int64_t id = 0;
  for (const Entry& entry : entries_) {
    const double begin = (entry.begin - origin) / 1e3, end = (entry.end - origin) / 1e3;
    const std::string common =
        absl::StrFormat(R"("name":"%s","pid":%d,"tid":%d)", entry.name, rank + 1, thread(entry.track));
    if (entry.track != Track::kQueue) {
      absl::StrAppendFormat(&events,
                            ",\n"
                            R"({"ph":"X",%s,"ts":%.3f,"dur":%.3f})",
                            common, begin, end - begin);
      continue;
    }
    // Waits overlap without nesting, which only asynchronous events may.
    ++id;
    for (const auto& [phase, time] : {std::pair('b', begin), {'e', end}}) {
      absl::StrAppendFormat(&events,
                            ",\n"
                            R"({"ph":"%c",%s,"cat":"queue","id2":{"local":"%d"},"ts":%.3f})",
                            phase, common, id, time);
    }
  }
  return events;
}

std::string TraceFile(const std::vector<std::string>& events) {
  return absl::StrCat("{\"traceEvents\":[\n", absl::StrJoin(events, ",\n"), "\n]}\n");
}

}  // namespace lockstep::trainers
