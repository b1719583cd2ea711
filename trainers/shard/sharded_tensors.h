#ifndef TRAINERS_SHARD_SHARDED_TENSORS_H_
#define TRAINERS_SHARD_SHARDED_TENSORS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lockstep/model.h"
#include "trainers/device/side_stream.h"
#include "trainers/shard/ownership.h"

namespace lockstep::trainers {

// For code that LibTorch calls, which can't return a Status.
inline void ThrowIfFailed(const absl::Status& status) { TORCH_CHECK(status.ok(), status.message()); }

// A model's weights and gradients, each of which only its owner keeps. Other ranks borrow a block of them at a time.
//
// All traffic goes in rounds. A rank begins one when it lacks something, and waits until each other rank has begun one
// too, for a reason of its own. The ranks then compare their wishes, and serve them all:
//
//   round    rank 0            rank 1            rank 2, which has no replica left
//   1        wants block 0     wants block 0     settles
//   2        wants block 1     wants block 2     settles      It has skipped a layer. Both blocks are sent.
//   3        settles           settles           settles      Nobody wants anything, so Settle returns.
//
// So ranks may run different code, but each must settle before it waits for the others in any other way.
class ShardedTensors {
 public:
  struct Entry {
    std::string name;
    at::Tensor shown;  // What the program has: the parameter itself, or its gradient.
    c10::Storage storage;
    at::Tensor values;  // Undefined unless they are here.
    int parameter = 0;  // Its number.
    int owner = 0;
    int block = 0;
    bool is_gradient = false;
    bool exists = true;  // A gradient lasts from the end of a pass to the start of the next.
  };

  // Takes the values out of the parameters. One that has no memory becomes NaN. `collectives` outlives it.
  ShardedTensors(const std::vector<models::NamedTensor>& parameters, const Ownership& ownership,
                 Collectives& collectives, int64_t block_bytes);
  ShardedTensors(const ShardedTensors&) = delete;
  // Each parameter whose values are here becomes an ordinary one again.
  ~ShardedTensors();

  // Null if it is no view of one of these.
  Entry* Find(const at::Tensor& tensor);
  Entry& GradientOf(const at::Tensor& parameter) { return entries_[Find(parameter)->parameter + parameters_]; }

  // Makes the values accessible until GiveBack, which follows even after an error. One loan at a time.
  absl::Status Borrow(std::span<Entry* const> entries);
  void GiveBack(std::span<Entry* const> entries);
  // The 2-norm of each parameter's gradient, by its number, as doubles.
  absl::StatusOr<at::Tensor> GradientNorms();

  // Serves the other ranks until all have called it. With `writing`, which all must agree on, values change next.
  absl::Status Settle(bool writing = false);
  // After a Settle. Frees what other ranks own, which must be done before they change it.
  void DropBorrowed();
  // Makes this rank's own values accessible, or seals them again.
  void SetUpdating(bool updating);
  bool updating() const { return updating_; }
  // All ranks get all weights, and keep them. Not if any parameter came without memory, as they may then not fit.
  absl::Status GatherAll();
  // Throws if the program has given a parameter other memory.
  void CheckInPlace() const;

  // In a pass nothing may be written. Its start frees the gradients.
  void SetInPass(bool in_pass);
  bool in_pass() const { return in_pass_; }
  // The first round in which all ranks have offered a gradient calls `send` for it, on `stream()`.
  void Offer(const Entry& gradient) { offered_[gradient.parameter] = true; }
  std::function<absl::Status(Entry& gradient)> send;
  absl::Status SendOffered() { return Round({}).status(); }
  // `values` are undefined, except on the owner.
  static void SetValues(Entry& entry, at::Tensor values);

  const SideStream& stream() const { return stream_; }
  Collectives& collectives() const { return collectives_; }
  int64_t block_bytes() const { return block_bytes_; }

 private:
  struct Block {
    std::vector<Entry*> members;
    SideStream::Mark arrival;
    int loans = 0;
  };
  struct Wish {
    std::vector<int> blocks;
    bool norms = false;
    bool settles = false;
    bool writes = false;
  };

  bool IsHere(int block) const;
  absl::Status Fetch(int block);
  // Returns whether all ranks settle.
  absl::StatusOr<bool> Round(const Wish& wish);
  void MakeRoomFor(const std::vector<int>& blocks);
  void Drop(int block);
  absl::Status Broadcast(int block);
  absl::Status ShareNorms();

  Collectives& collectives_;
  const int64_t block_bytes_;
  SideStream stream_;
  int parameters_ = 0;
  int weight_blocks_ = 0;
  std::vector<Entry> entries_;  // The weights, and then their gradients.
  std::map<const c10::StorageImpl*, Entry*> by_storage_;
  std::vector<Block> blocks_;  // Neighbouring weights, and then each gradient alone.
  std::deque<int> here_;       // The blocks that are whole here, the one used longest ago first.
  size_t most_here_ = 3;
  std::vector<uint8_t> offered_;
  at::Tensor norms_;
  bool came_whole_ = true;
  bool in_pass_ = false;
  bool updating_ = false;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SHARD_SHARDED_TENSORS_H_
