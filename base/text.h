#ifndef BASE_TEXT_H_
#define BASE_TEXT_H_

#include <span>
#include <string>
#include <string_view>

namespace lockstep {

// " Did you mean 'x'?" for the choice nearest to a mistyped `word`, or nothing if none is near.
std::string DidYouMean(std::string_view word, std::span<const std::string> choices);

// The shortest text that reads back as exactly `value`.
std::string ExactText(double value);

// `word`, quoted if a POSIX shell would otherwise take it apart.
std::string ShellQuoted(std::string_view word);

// "1 process", "2 processes". Without `plural`, an s is added.
std::string Counted(long long count, std::string_view singular, std::string_view plural = "");

// Print "error: ", "warning: " or "note: " and the message to stderr, with later lines indented to match.
void PrintError(std::string_view message);
void PrintWarning(std::string_view message);
void PrintNote(std::string_view message);

}  // namespace lockstep

#endif  // BASE_TEXT_H_
