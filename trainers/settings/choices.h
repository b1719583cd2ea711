#ifndef TRAINERS_SETTINGS_CHOICES_H_
#define TRAINERS_SETTINGS_CHOICES_H_

#include <map>
#include <stdexcept>
#include <string>

namespace lockstep {

// What the values of a setting stand for, such as the strategies. Each value's file adds its own as the program starts.
template <typename Kind>
class Choices {
 public:
  Choices(const std::string& name, const Kind& kind) { All().emplace(name, kind); }

  static const Kind& Get(const std::string& name) {
    if (!All().contains(name)) throw std::invalid_argument("this build has no code for the choice '" + name + "'.");
    return All().at(name);
  }

 private:
  static std::map<std::string, Kind>& All() {
    static std::map<std::string, Kind> all;
    return all;
  }
};

}  // namespace lockstep

#endif  // TRAINERS_SETTINGS_CHOICES_H_
