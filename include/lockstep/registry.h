#ifndef LOCKSTEP_REGISTRY_H_
#define LOCKSTEP_REGISTRY_H_

#include <functional>
#include <string>

#include "lockstep/model.h"

namespace lockstep::models {

using ModelFactory = std::function<Model(const ModelOptions&)>;

// Makes `name` a value of the `model` setting. Call it before the command runs.
void RegisterModel(const std::string& name, ModelFactory factory);

}  // namespace lockstep::models

#endif  // LOCKSTEP_REGISTRY_H_
