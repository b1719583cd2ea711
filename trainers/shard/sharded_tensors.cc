#include "trainers/shard/sharded_tensors.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/status.h"
#include "trainers/shard/sealed_tensor.h"

namespace lockstep::trainers {
namespace {

// A round's first flags. Each stays set only if all ranks have set it. A flag for each block that is not wanted
// follows, and then one for each gradient that is offered.
enum Flag { kSettles, kWrites, kDoesNotWrite, kWantsNoNorms, kFirstBlock };

// A round may begin inside any of the program's operators, whose modes are not meant for ours.
struct OutsideProgram {
  c10::InferenceMode no_inference{false};
  at::AutoDispatchBelowADInplaceOrView untracked;
  c10::impl::ExcludeDispatchKeyGuard no_modes{c10::python_ks | c10::autocast_dispatch_keyset};
};

at::Tensor FirstValues(const at::Tensor& parameter, const at::Tensor& sealed) {
  const at::Tensor values = NewValuesFor(sealed);
  parameter.storage().nbytes() == 0 ? AsBytes(values).fill_(0xff) : values.copy_(parameter.detach());
  return values;
}

}  // namespace

ShardedTensors::ShardedTensors(const std::vector<models::NamedTensor>& parameters, const Ownership& ownership,
                               Collectives& collectives, int64_t block_bytes)
    : collectives_(collectives), block_bytes_(block_bytes), stream_(collectives.device()) {
  std::set<const c10::TensorImpl*> seen;
  for (const auto& [name, parameter] : parameters) {
    if (parameter.numel() == 0 || !seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
    TORCH_CHECK(parameter.layout() == at::kStrided && !parameter.is_quantized() &&
                    !parameter.key_set().has(c10::DispatchKey::Python) && parameter.device() == collectives.device(),
                name, " can't be sharded, as it is no ordinary dense tensor on ", collectives.device(), ".");
    entries_.push_back(
        {.name = name, .shown = parameter, .parameter = parameters_++, .owner = ownership.OwnerOf(parameter)});
  }
  int64_t filled = 0;
  for (int i = 0; i < parameters_; ++i) {
    Entry& weight = entries_[i];
    const at::Tensor sealed = NewSealedLike(weight.shown);
    came_whole_ &= weight.shown.storage().nbytes() > 0;
    weight.storage = sealed.storage();
    if (weight.owner == collectives.rank()) SetValues(weight, FirstValues(weight.shown, sealed));
    weight.shown.mutable_grad().reset();
    // A larger storage holds other tensors too, which stay in use.
    if (weight.shown.storage().nbytes() == sealed.nbytes()) SealFormerMemory(weight.shown.storage(), weight.name);
    weight.shown.set_data(sealed);
    filled += sealed.nbytes();
    if (i == 0 || filled > block_bytes) ++weight_blocks_, filled = sealed.nbytes();
    weight.block = weight_blocks_ - 1;
  }
  for (int i = 0; i < parameters_; ++i) {
    const at::Tensor sealed = NewSealedLike(entries_[i].shown);
    entries_.push_back({.name = "the gradient of " + entries_[i].name,
                        .shown = sealed,
                        .storage = sealed.storage(),
                        .parameter = i,
                        .owner = entries_[i].owner,
                        .block = weight_blocks_ + i,
                        .is_gradient = true,
                        .exists = false});
  }
  blocks_.resize(weight_blocks_ + parameters_);
  offered_.resize(parameters_);
  for (Entry& entry : entries_) {
    blocks_[entry.block].members.push_back(&entry);
    by_storage_[entry.storage.unsafeGetStorageImpl()] = &entry;
  }
}

ShardedTensors::~ShardedTensors() {
  for (Entry& entry : entries_) {
    if (entry.is_gradient) {
      SetValues(entry, {});
      continue;
    }
    entry.shown.mutable_grad().reset();
    if (!entry.values.defined() || Find(entry.shown) != &entry) continue;
    Unseal(entry.storage);  // The program may still have views.
    entry.shown.set_data(entry.values);
  }
}

ShardedTensors::Entry* ShardedTensors::Find(const at::Tensor& tensor) {
  const auto found = by_storage_.find(tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl());
  return found == by_storage_.end() ? nullptr : found->second;
}

void ShardedTensors::SetValues(Entry& entry, at::Tensor values) {
  entry.values = std::move(values);
  Seal(entry.storage);
  Attach(entry.storage, entry.values);
}

absl::Status ShardedTensors::Borrow(std::span<Entry* const> entries) {
  for (const Entry* entry : entries) ++blocks_[entry->block].loans;
  for (const Entry* entry : entries) {
    if (!entry->exists) return Invalid(entry->name, " was used after the next loop over replicas had begun.");
    RETURN_IF_ERROR(Fetch(entry->block));
  }
  for (const Entry* entry : entries) {
    stream_.Await(std::exchange(blocks_[entry->block].arrival, nullptr));
    Unseal(entry->storage);
  }
  return absl::OkStatus();
}

void ShardedTensors::GiveBack(std::span<Entry* const> entries) {
  for (const Entry* entry : entries) {
    --blocks_[entry->block].loans;
    Seal(entry->storage);
  }
}

bool ShardedTensors::IsHere(int block) const { return std::ranges::count(here_, block) > 0; }

// An owner asks like any other rank, so that ranks which run the same code begin their rounds together.
absl::Status ShardedTensors::Fetch(int block) {
  const bool is_new = here_.empty() || here_.back() != block;
  Wish wish;
  if (std::erase(here_, block) > 0) {
    here_.push_back(block);
  } else {
    wish.blocks.push_back(block);
  }
  // A GPU receives the next block while it computes with this one.
  const int next = block + (torch::autograd::get_current_graph_task_id() < 0 ? 1 : -1);
  const bool looks_ahead = is_new && collectives_.device().is_cuda() && block < weight_blocks_;
  if (looks_ahead && next >= 0 && next < weight_blocks_ && !IsHere(next)) wish.blocks.push_back(next);
  if (wish.blocks.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(Round(wish).status());
  std::erase(here_, block);
  here_.push_back(block);
  return absl::OkStatus();
}

absl::StatusOr<bool> ShardedTensors::Round(const Wish& wish) {
  std::vector<uint8_t> flags(kFirstBlock + blocks_.size(), true);
  std::ranges::copy(std::array{wish.settles, wish.writes, !wish.writes, !wish.norms}, flags.begin());
  for (const int block : wish.blocks) flags[kFirstBlock + block] = false;
  flags.insert(flags.end(), offered_.begin(), offered_.end());
  RETURN_IF_ERROR(collectives_.IntersectOnHost(flags, "the exchange of sharded tensors"));
  if (flags[kSettles] && !flags[kWrites] && !flags[kDoesNotWrite])
    return Invalid("some ranks change a sharded tensor, and others don't.\nAll ranks must make the same changes.");

  const OutsideProgram outside;
  std::vector<int> wanted;
  for (int block = 0; block < std::ssize(blocks_); ++block) {
    if (!flags[kFirstBlock + block]) wanted.push_back(block);
  }
  MakeRoomFor(wanted);
  stream_.BeginStep();
  RETURN_IF_ERROR(stream_.Run(stream_.MarkCompute(), [&] {
    for (const int block : wanted) RETURN_IF_ERROR(Broadcast(block));
    for (int i = parameters_ - 1; i >= 0; --i) {
      if (!flags[kFirstBlock + blocks_.size() + i]) continue;
      offered_[i] = false;
      RETURN_IF_ERROR(send(entries_[parameters_ + i]));
    }
    return flags[kWantsNoNorms] ? absl::OkStatus() : ShareNorms();
  }));
  if (flags[kSettles] || wish.norms) stream_.Join();
  return flags[kSettles];
}

void ShardedTensors::MakeRoomFor(const std::vector<int>& blocks) {
  for (const int block : blocks) std::erase(here_, block);
  for (auto block = here_.begin(); block != here_.end() && here_.size() + blocks.size() > most_here_;) {
    block = blocks_[*block].loans > 0 ? block + 1 : (Drop(*block), here_.erase(block));
  }
  for (const int block : blocks) {
    here_.push_back(block);
    for (Entry* entry : blocks_[block].members) {
      if (!entry->values.defined()) SetValues(*entry, NewValuesFor(entry->shown));
      stream_.Uses(entry->values);
    }
  }
}

void ShardedTensors::Drop(int block) {
  for (Entry* entry : blocks_[block].members) {
    if (entry->owner != collectives_.rank()) SetValues(*entry, {});
  }
}

absl::Status ShardedTensors::Broadcast(int block) {
  for (const Entry* entry : blocks_[block].members)
    RETURN_IF_ERROR(collectives_.Broadcast(InMemoryOrder(entry->values), entry->name, entry->owner));
  blocks_[block].arrival = stream_.MarkSide();
  return absl::OkStatus();
}

// Each norm is added to zeros alone, which is exact in any order.
absl::Status ShardedTensors::ShareNorms() {
  std::map<at::ScalarType, std::pair<std::vector<int>, std::vector<at::Tensor>>> by_type;
  for (const Entry& entry : entries_) {
    if (!entry.is_gradient || !entry.exists || entry.owner != collectives_.rank()) continue;
    by_type[entry.values.scalar_type()].first.push_back(entry.parameter);
    by_type[entry.values.scalar_type()].second.push_back(entry.values);
  }
  norms_ = at::zeros({parameters_}, at::TensorOptions(collectives_.device()).dtype(at::kDouble));
  for (const auto& [type, own] : by_type) {
    for (size_t i = 0; const at::Tensor& norm : at::_foreach_norm(own.second, 2)) norms_[own.first[i++]].copy_(norm);
  }
  return collectives_.AllReduce(norms_, comm::ReduceOp::kSum, "the gradients' norms");
}

absl::StatusOr<at::Tensor> ShardedTensors::GradientNorms() {
  RETURN_IF_ERROR(Round({.norms = true}).status());
  return norms_;
}

absl::Status ShardedTensors::Settle(bool writing) {
  while (true) {
    ASSIGN_OR_RETURN(const bool all_settle, Round({.settles = true, .writes = writing}));
    if (all_settle) return absl::OkStatus();
  }
}

void ShardedTensors::DropBorrowed() {
  for (const int block : std::exchange(here_, {})) Drop(block);
}

void ShardedTensors::SetUpdating(bool updating) {
  updating_ = updating;
  for (const Entry& entry : entries_) updating&& entry.values.defined() ? Unseal(entry.storage) : Seal(entry.storage);
}

void ShardedTensors::SetInPass(bool in_pass) {
  in_pass_ = in_pass;
  if (!in_pass) return;
  CheckInPlace();
  DropBorrowed();
  for (Entry& gradient : std::span(entries_).subspan(parameters_)) {
    SetValues(gradient, {});
    gradient.exists = false;
  }
}

absl::Status ShardedTensors::GatherAll() {
  RETURN_IF_ERROR(Settle());
  SetInPass(true);  // That makes room.
  if (!came_whole_) return absl::OkStatus();
  most_here_ = blocks_.size();
  for (int block = 0; block < weight_blocks_; ++block) RETURN_IF_ERROR(Fetch(block));
  return Settle();
}

void ShardedTensors::CheckInPlace() const {
  for (const Entry& weight : std::span(entries_).first(parameters_)) {
    TORCH_CHECK(weight.shown.storage().unsafeGetStorageImpl() == weight.storage.unsafeGetStorageImpl(), weight.name,
                " is sharded, and has been given other memory.\nChange it in place, as with copy_.");
  }
}

}  // namespace lockstep::trainers
