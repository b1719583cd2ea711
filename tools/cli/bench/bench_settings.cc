#include "tools/cli/bench/bench_settings.h"

#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"

namespace lockstep::tools {
namespace {

constexpr size_t kMostSizes = 100000;

absl::StatusOr<int> Number(const Arguments& arguments, const std::string& flag, int otherwise, int least) {
  const std::string text = arguments.Last(flag).value_or(absl::StrCat(otherwise));
  if (int value = 0; absl::SimpleAtoi(text, &value) && value >= least) return value;
  return Invalid("--", flag, " is '", text, "', and must be a whole number from ", least, " up.");
}

absl::StatusOr<size_t> Bytes(const Arguments& arguments, const std::string& flag, const char* otherwise) {
  const std::string text = arguments.Last(flag).value_or(otherwise);
  const size_t unit = text.empty() ? std::string::npos : std::string_view("KMG").find(absl::ascii_toupper(text.back()));
  const bool has_unit = unit != std::string::npos;
  double number = 0;
  if (absl::SimpleAtod(text.substr(0, text.size() - (has_unit ? 1 : 0)), &number)) {
    if (has_unit) number *= static_cast<double>(1024 << (10 * unit));
    if (number >= 1 && number < 1e15) return static_cast<size_t>(number);
  }
  return Invalid("--", flag, " is '", text, "', and must be a size such as 8, 256K, 32M or 1G.");
}

// The positions in `names` that `word` stands for: its own, or all.
absl::StatusOr<std::vector<int>> Choose(const char* what, const std::string& word,
                                        std::span<const std::string_view> names) {
  const auto plain = [](std::string_view name) { return absl::StrReplaceAll(name, {{"_", ""}, {"-", ""}}); };
  std::vector<int> chosen;
  for (size_t i = 0; i < names.size(); ++i) {
    if (word == "all" || plain(word) == plain(names[i])) chosen.push_back(static_cast<int>(i));
  }
  if (!chosen.empty()) return chosen;
  return Invalid("there is no ", what, " '", word, "'.",
                 DidYouMean(word, std::vector<std::string>(names.begin(), names.end())), "\nChoose from ",
                 absl::StrJoin(names, ", "), " and all.");
}

absl::StatusOr<std::vector<size_t>> Sizes(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const size_t least, Bytes(arguments, "minbytes", "1K"));
  ASSIGN_OR_RETURN(size_t most, Bytes(arguments, "maxbytes", "16M"));
  ASSIGN_OR_RETURN(const size_t step, Bytes(arguments, "stepbytes", "1"));
  ASSIGN_OR_RETURN(const int factor, Number(arguments, "stepfactor", 4, 2));
  if (!arguments.Last("maxbytes")) most = std::max(most, least);
  if (least > most && arguments.Last("minbytes")) return Invalid("--minbytes is more than --maxbytes.");
  const bool adding = arguments.Last("stepbytes").has_value();
  if (adding && arguments.Last("stepfactor")) return Invalid("give either --stepbytes or --stepfactor, not both.");
  std::vector<size_t> sizes = {std::min(least, most)};
  while (adding ? sizes.back() + step <= most : sizes.back() <= most / factor) {
    if (sizes.size() == kMostSizes) return Invalid("--stepbytes gives more than ", kMostSizes, " sizes.\nRaise it.");
    sizes.push_back(adding ? sizes.back() + step : sizes.back() * factor);
  }
  return sizes;
}

absl::StatusOr<std::vector<Trial>> Trials(const Arguments& arguments) {
  Trial trial;
  ASSIGN_OR_RETURN(trial.root, Number(arguments, "root", 0, 0));
  ASSIGN_OR_RETURN(trial.iterations, Number(arguments, "iters", trial.iterations, 1));
  ASSIGN_OR_RETURN(trial.warmup_iterations, Number(arguments, "warmup-iters", trial.warmup_iterations, 0));
  ASSIGN_OR_RETURN(trial.check, Number(arguments, "check", 1, 0));
  ASSIGN_OR_RETURN(const auto sizes, Sizes(arguments));
  ASSIGN_OR_RETURN(const auto types, Choose("data type", arguments.Last("datatype").value_or("float"), kTypeNames));
  ASSIGN_OR_RETURN(const auto ops, Choose("reduction", arguments.Last("op").value_or("sum"), kOpNames));

  std::vector<Trial> trials;
  const auto add_sizes = [&](int type, int op) {
    trial.dtype = static_cast<comm::DataType>(type);
    trial.op = static_cast<comm::ReduceOp>(op);
    for (const size_t bytes : sizes) trials.emplace_back(trial).bytes = bytes;
  };
  for (const std::string& word :
       arguments.positional.empty() ? std::vector<std::string>{"all"} : arguments.positional) {
    ASSIGN_OR_RETURN(const auto collectives, Choose("collective", word, kCollectiveNames));
    for (const int collective : collectives) {
      trial.collective = static_cast<Collective>(collective);
      if (trial.collective == Collective::kBarrier) {
        trials.push_back(trial);
        continue;
      }
      for (const int type : types) {
        for (const int op : std::span(ops).first(trial.collective == Collective::kAllReduce ? ops.size() : 1)) {
          add_sizes(type, op);
        }
      }
    }
  }
  return trials;
}

}  // namespace

std::vector<Flag> BenchFlags() {
  constexpr char kGroup[] = "As in nccl-tests";
  return {
      {"comm", "NAME|PATH", "The plugin. nccl is timed on GPU memory, the others on the host's. [mpi]"},
      {"processes", "N", "Ranks, on all nodes together. [2, or one a node; for nccl, one a GPU]"},
      {"direct", "", "Also time the library called directly, for gloo and mpi. [on]"},
      {"interface", "NAME", "The network interface. [the one that routes to the first node]"},
      {"timeout", "SECONDS", "How long to wait for a rank that is missing or silent. [60]"},
      {"minbytes", "SIZE", "The first size. [1K]", kGroup, "b"},
      {"maxbytes", "SIZE", "The last size. [16M]", kGroup, "e"},
      {"stepfactor", "N", "From one size to the next. [4]", kGroup, "f"},
      {"stepbytes", "SIZE", "Add this instead.", kGroup, "i"},
      {"iters", "N", "Calls in each timed batch. [20]", kGroup, "n"},
      {"warmup-iters", "N", "Calls before them. [5]", kGroup, "w"},
      {"datatype", "TYPE", absl::StrJoin(kTypeNames, ", ") + " or all. [float]", kGroup, "d"},
      {"op", "OP", absl::StrJoin(kOpNames, ", ") + " or all. [sum]", kGroup, "o"},
      {"root", "RANK", "The rank that broadcasts. [0]", kGroup, "r"},
      {"check", "0|1", "Check the results. [1]", kGroup, "c"},
  };
}

absl::StatusOr<BenchSettings> ParseBenchSettings(const Arguments& arguments) {
  BenchSettings settings{.comm = arguments.Last("comm").value_or("mpi"), .direct = arguments.Last("direct") != "false"};
  ASSIGN_OR_RETURN(settings.trials, Trials(arguments));
  if (arguments.Last("processes")) {
    ASSIGN_OR_RETURN(settings.processes, Number(arguments, "processes", 1, 1));
  }
  ASSIGN_OR_RETURN(const int timeout, Number(arguments, "timeout", 60, 1));
  settings.job_options = {.interface = arguments.Last("interface").value_or(""),
                          .timeout = std::chrono::seconds(timeout)};
  return settings;
}

}  // namespace lockstep::tools
