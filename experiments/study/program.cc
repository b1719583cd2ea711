#include "experiments/study/program.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"

namespace lockstep::study {
namespace {

bool IsKey(std::string_view text) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  return !text.empty() && !absl::ascii_isdigit(text[0]) && std::ranges::all_of(text, fits);
}

// Other braces, such as those of JSON, stay as they are.
std::string Filled(std::string_view text, absl::FunctionRef<std::string(const std::string&)> value_of) {
  std::string filled;
  for (size_t close = 0; (close = text.find('}')) != text.npos; text.remove_prefix(close + 1)) {
    const size_t open = text.rfind('{', close);
    const std::string key(open == text.npos ? "" : text.substr(open + 1, close - open - 1));
    if (!IsKey(key)) {
      filled += text.substr(0, close + 1);
    } else if (open > 0 && text[open - 1] == '{' && text.substr(close).starts_with("}}")) {
      filled.append(text.substr(0, open)).append(key).append("}");
      ++close;
    } else {
      filled.append(text.substr(0, open)).append(value_of(key));
    }
  }
  return filled.append(text);
}

}  // namespace

std::set<std::string> Program::Keys() const {
  std::set<std::string> keys;
  for (const std::string& word : command) Filled(word, [&](const std::string& key) { return *keys.insert(key).first; });
  return keys;
}

std::vector<std::string> Program::Arguments(const std::string& seed, const std::string& out) const {
  std::vector<std::string> arguments;
  for (const std::string& word : command) {
    arguments.push_back(Filled(word, [&](const std::string& key) {
      return key == "seed" ? seed : key == "out" ? out : values.at(key);
    }));
  }
  return arguments;
}

}  // namespace lockstep::study
