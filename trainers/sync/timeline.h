#ifndef TRAINERS_SYNC_TIMELINE_H_
#define TRAINERS_SYNC_TIMELINE_H_

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::trainers {

// What one rank's threads did when, by the host's clock, for a trace viewer. Any thread may record.
class Timeline {
 public:
  enum class Track { kTraining, kCommunication, kQueue };
  static constexpr size_t kMostSpans = 500'000;  // Later ones are dropped, so that a long run's memory stays flat.

  // Nanoseconds of the wall clock, which ranks on several hosts roughly share.
  static int64_t Now();

  // A span from `begin` to now. With a null `timeline` it does nothing.
  static void Record(Timeline* timeline, std::string_view name, std::string_view suffix, Track track, int64_t begin);

  // Records its own lifetime.
  class Span {
   public:
    Span(Timeline* timeline, std::string_view name, Track track = Track::kTraining)
        : timeline_(timeline), name_(name), track_(track), begin_(timeline ? Now() : 0) {}
    Span(const Span&) = delete;
    ~Span() { Record(timeline_, name_, "", track_, begin_); }

   private:
    Timeline* timeline_;
    std::string_view name_;
    Track track_;
    int64_t begin_;
  };

  // The spans as Chrome's trace events, with times counted from `origin`.
  std::string Events(int rank, int64_t origin);
  bool full();

 private:
  struct Entry {
    std::string name;
    Track track;
    int64_t begin, end;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

// A file that Perfetto opens, from each rank's Events.
std::string TraceFile(const std::vector<std::string>& events);

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_TIMELINE_H_
