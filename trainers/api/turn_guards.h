#ifndef TRAINERS_API_TURN_GUARDS_H_
#define TRAINERS_API_TURN_GUARDS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lockstep/model.h"

// What watches a program's code during a replica's turn.
namespace lockstep::trainers {

// A replica's gradient goes straight into the mean, so code that clips or reads it after the backward pass would find
// nothing, and pass over that in silence. This gives each parameter a gradient that throws when it is used.
class GradientTrap {
 public:
  // `model` outlives it.
  explicit GradientTrap(const models::Model& model);

  void Set() const;
  // Takes all gradients away.
  void Clear() const;
  // Fails if the program has assigned one since Clear or Set.
  absl::Status CheckUntouched() const;

 private:
  const models::Model& model_;
  std::vector<at::Tensor> traps_;
};

// Notes the collectives of torch.distributed that this thread and its backward passes call. One at a time.
class CollectiveWatch {
 public:
  CollectiveWatch();
  CollectiveWatch(const CollectiveWatch&) = delete;
  ~CollectiveWatch();

  // The name of the first, or nothing.
  static std::string Seen();

 private:
  uint64_t callback_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_TURN_GUARDS_H_
