#ifndef TRAINERS_SHARD_SHARDED_OPERATORS_H_
#define TRAINERS_SHARD_SHARDED_OPERATORS_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

#include <atomic>
#include <map>
#include <span>
#include <vector>

#include "trainers/shard/sharded_tensors.h"

namespace c10 {
class OperatorHandle;
}

namespace lockstep::trainers {

// Makes LibTorch's operators work on sharded tensors, so that a program need not know where their values are. LibTorch
// sends it each operator that has such an operand, in a forward pass, a backward pass or anywhere else.
//
// Any rank may read alone, and borrows the operands for the length of the operator. All ranks must make a write.
class ShardedOperators {
 public:
  // `tensors` outlives it. A process has one at a time.
  explicit ShardedOperators(ShardedTensors& tensors);
  ShardedOperators(const ShardedOperators&) = delete;
  ~ShardedOperators();

  struct Call {
    const c10::OperatorHandle& op;
    c10::DispatchKeySet keys;
    torch::jit::Stack& stack;

    std::span<c10::IValue> arguments() const;
    void Redispatch() const;
  };
  void Run(const Call& call);

 private:
  using Entry = ShardedTensors::Entry;

  // Autocast's copy of a weight. Autograd would keep it until the backward pass, so it is made anew for each use.
  struct Cast {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    at::Tensor source;
    at::Tensor layout;
  };
  struct Operands {
    std::vector<Entry*> all, written;
    std::vector<const Cast*> casts;
    bool writes_other = false;  // Whether it also writes an ordinary tensor.
  };

  Operands OperandsOf(const Call& call);
  bool TakeNorms(const Call& call, const Operands& operands);
  bool LeaveToOwners(const Call& call, const Operands& operands);
  void RunForEachElement(const Call& call);
  void RunOnLoan(const Call& call, const Operands& operands);
  void RunNested(const Call& call);

  ShardedTensors& tensors_;
  std::atomic<bool> running_ = false;  // An operator may call others, also from its own threads.
  bool autocasts_ = false;
  std::map<const c10::StorageImpl*, Cast> casts_;
  std::vector<c10::Storage> casts_in_use_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SHARD_SHARDED_OPERATORS_H_
