#include "experiments/analysis/number_text.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace lockstep::analysis {

std::string Rounded(double value, int digits) {
  if (std::isnan(value)) return "NaN";
  if (value == 0) return "0";
  const double size = std::abs(value);
  if (size < 1e-6 || size >= 1e12) return absl::StrFormat("%.*e", digits - 1, value);
  const int decimals = std::max(0, digits - 1 - static_cast<int>(std::floor(std::log10(size))));
  std::string text = absl::StrFormat("%.*f", decimals, size);
  if (decimals == 0 && size >= 1e4) {
    for (auto at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, ",");
  }
  return value < 0 ? "-" + text : text;
}

std::string Brief(double value) { return absl::StrCat(value == 0 ? 0 : value); }

std::string Percent(double share) {
  const bool nearly_all = std::abs(share) > 0.95 && std::abs(share) < 1;
  return Rounded(100 * share, nearly_all ? 4 : 2) + "%";
}

std::string SignedPercent(double share) { return (share > 0 ? "+" : "") + Percent(share); }

}  // namespace lockstep::analysis
