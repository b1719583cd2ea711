#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "base/version.h"

namespace lockstep::tools {
namespace {

constexpr int kUsageError = 2;

void PrintOverview(std::span<const Command> commands, FILE* out) {
  absl::FPrintF(out,
                "Lockstep trains data-parallel over NCCL, Gloo or MPI, to the same bits on any of them.\n\n"
                "Usage: lockstep COMMAND [ARGUMENTS]\n\nCommands:\n");
  for (const Command& command : commands) absl::FPrintF(out, "  %-9s %s\n", command.name, command.summary);
  absl::FPrintF(out, "\n`lockstep COMMAND --help` says more; `lockstep --version` gives the version.\n");
}

// Spells flags in kebab-case, refuses unknown ones, and puts the words last first, as CLI11 takes them.
absl::StatusOr<std::vector<std::string>> Normalized(const Command& command, std::span<const std::string> words) {
  std::vector<std::string> known = {"--help"}, result;
  for (const Flag& flag : command.flags) {
    known.push_back("--" + flag.name);
    if (flag.value_name.empty()) known.push_back("--no-" + flag.name);
  }
  bool only_positionals = false;
  for (std::string word : words) {
    only_positionals |= word == "--";
    if (!only_positionals && word.starts_with("--")) {
      const size_t end = std::min(word.find('='), word.size());
      std::replace(word.begin(), word.begin() + end, '_', '-');
      const std::string name = word.substr(0, end);
      if (std::ranges::count(known, name) == 0) {
        const std::string hint = DidYouMean(name == "--learning-rate" ? "--lr" : name, known);
        return Invalid("`lockstep ", command.name, "` has no flag ", name, ".",
                       hint.empty() ? " --help lists them." : hint);
      }
      // CLI11 would take the next word for an empty value.
      if (end + 1 == word.size()) result.push_back(name), word.clear();
    }
    result.push_back(std::move(word));
  }
  std::ranges::reverse(result);
  return result;
}

// Nothing, if help was asked for and printed.
absl::StatusOr<std::optional<Arguments>> Parse(const Command& command, std::vector<std::string> argv) {
  ASSIGN_OR_RETURN(std::vector<std::string> words, Normalized(command, std::span(argv).subspan(2)));
  Arguments arguments{.argv = std::move(argv)};
  CLI::App app(command.summary, "lockstep " + command.name);
  app.get_formatter()->column_width(34);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer(command.footer);
  app.get_help_ptr()->group("Options");
  // CLI11 would take a word in brackets for a list.
  app.allow_extras();
  app.usage(absl::StrCat(
      "Usage: lockstep ", command.name, " ", command.positional_name, command.positional_name.empty() ? "" : " ",
      "[flags]",
      command.positional_name.empty() ? "" : "\n\n" + command.positional_name + ": " + command.positional_help));
  std::map<std::string, CLI::Option*> options;
  for (const Flag& flag : command.flags) {
    const std::string names = absl::StrCat(flag.short_name.empty() ? "" : "-" + flag.short_name + ",", "--", flag.name);
    const std::string& help = flag.help;
    CLI::Option* option = flag.value_name.empty() ? app.add_flag(names + ",!--no-" + flag.name, help)
                                                  : app.add_option(names, help)->expected(1)->take_all();
    options[flag.name] = option->option_text(flag.value_name.empty() ? " " : flag.value_name)->group(flag.group);
  }
  try {
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    absl::PrintF("%s", absl::StrReplaceAll(app.help(), {{"{false}", ""}}));
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return Invalid(error.what(), "\nSee `lockstep ", command.name, " --help`.");
  }
  for (const auto& [name, option] : options) {
    if (option->count() > 0) arguments.flags[name] = option->results();
  }
  bool only_positionals = false;
  for (const std::string& word : app.remaining()) {
    if (word == "--" && !std::exchange(only_positionals, true)) continue;
    if (command.positional_name.empty() || (!only_positionals && word.size() > 1 && word[0] == '-')) {
      return Invalid("`lockstep ", command.name, "` does not take '", word,
                     "'. Flags start with two dashes; --help lists them.");
    }
    arguments.positional.push_back(word);
  }
  return arguments;
}

}  // namespace

int RunCommandLine(std::span<const Command> commands, std::vector<std::string> argv) {
  // torch.distributed.launch puts its flag before the command.
  if (argv.size() > 2 && (argv[1].starts_with("--local-rank=") || argv[1].starts_with("--local_rank=")))
    argv.erase(argv.begin() + 1);
  if (argv.size() > 2 && argv[1] == "help") argv = {argv[0], argv[2], "--help"};
  if (argv.size() < 2 || argv[1] == "--help" || argv[1] == "-h" || argv[1] == "help") {
    PrintOverview(commands, argv.size() < 2 ? stderr : stdout);
    return argv.size() < 2 ? kUsageError : 0;
  }
  if (argv[1] == "--version") {
    absl::PrintF("lockstep %s\n", BuildVersion());
    return 0;
  }
  const auto command = std::ranges::find(commands, argv[1], &Command::name);
  if (command == commands.end()) {
    std::vector<std::string> names;
    for (const Command& known : commands) names.push_back(known.name);
    PrintError(absl::StrCat("there is no command '", argv[1], "'.", DidYouMean(argv[1], names),
                            "\n`lockstep --help` lists them."));
    return kUsageError;
  }
  const absl::StatusOr<std::optional<Arguments>> arguments = Parse(*command, std::move(argv));
  if (!arguments.ok()) PrintError(arguments.status().message());
  if (!arguments.ok() || !*arguments) return arguments.ok() ? 0 : kUsageError;
  const absl::StatusOr<int> status = command->run(**arguments);
  if (!status.ok()) PrintError(status.status().message());
  return status.value_or(absl::IsInvalidArgument(status.status()) ? kUsageError : command->error_status);
}

}  // namespace lockstep::tools
