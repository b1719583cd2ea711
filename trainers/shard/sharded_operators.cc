#include "trainers/shard/sharded_operators.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "models/sharded.h"
#include "trainers/shard/sealed_tensor.h"

namespace lockstep::trainers {
namespace {

using Call = ShardedOperators::Call;

ShardedOperators* current = nullptr;

void Intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const Call call{op, keys, *stack};
  current != nullptr ? current->Run(call) : call.Redispatch();
}

bool IsWritten(const c10::Argument& argument) { return argument.alias_info() && argument.alias_info()->isWrite(); }

// Such as a view. If one of these does need values, as `contiguous` may, it calls an operator that gets them.
bool ReadsNoValues(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const std::string& name = schema.name();
  if (schema.is_mutable()) return op.hasTag(at::Tag::inplace_view) || name == "aten::record_stream";
  return (!schema.returns().empty() && schema.returns()[0].alias_info()) || name.starts_with("aten::new_") ||
         name.ends_with("_like") || name == "aten::_has_compatible_shallow_copy_type" || name == "aten::is_same_size";
}

// Such an operator does the same for each index of its lists.
bool IsForEach(const Call& call) {
  const std::string& name = call.op.schema().name();
  return name.starts_with("aten::_foreach_") || name.starts_with("aten::_amp_foreach_");
}

torch::jit::Stack ArgumentsAt(const Call& call, std::span<const size_t> indices) {
  torch::jit::Stack chosen(call.arguments().begin(), call.arguments().end());
  for (c10::IValue& argument : chosen) {
    if (!argument.isList()) continue;
    c10::impl::GenericList part(argument.toList().elementType());
    for (const size_t index : indices) part.push_back(argument.toListRef().at(index));
    argument = part;
  }
  return chosen;
}

// In place of Redispatch. The operator returns `result`, or nothing.
void Return(const Call& call, c10::IValue result) {
  torch::jit::drop(call.stack, call.arguments().size());
  if (!call.op.schema().returns().empty()) call.stack.push_back(std::move(result));
}

}  // namespace

TORCH_LIBRARY_IMPL(_, DeferredInit, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<Intercept>());
}

std::span<c10::IValue> Call::arguments() const { return std::span(stack).last(op.schema().arguments().size()); }

void Call::Redispatch() const {
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, models::kShardedKey), &stack);
}

ShardedOperators::ShardedOperators(ShardedTensors& tensors) : tensors_(tensors) { current = this; }

ShardedOperators::~ShardedOperators() { current = nullptr; }

void ShardedOperators::Run(const Call& call) {
  if (running_) return RunNested(call);
  if (tensors_.updating() || ReadsNoValues(call.op)) return call.Redispatch();
  const Operands operands = OperandsOf(call);
  TORCH_CHECK(operands.written.empty() || !tensors_.in_pass(), "the parameter ", operands.written[0]->name,
              " changed inside the loop over replicas, where all must see the same weights.\n",
              "Change it before or after that loop.");
  if (TakeNorms(call, operands) || LeaveToOwners(call, operands)) return;
  if (IsForEach(call) && call.arguments()[0].toListRef().size() > 1) return RunForEachElement(call);
  RunOnLoan(call, operands);
}

ShardedOperators::Operands ShardedOperators::OperandsOf(const Call& call) {
  Operands operands;
  const auto note = [&](const c10::IValue& value, bool is_written) {
    if (!value.isTensor()) return;
    const at::Tensor& tensor = value.toTensor();
    if (!models::IsSharded(tensor)) {
      operands.writes_other |= is_written;
    } else if (Entry* entry = tensors_.Find(tensor)) {
      operands.all.push_back(entry);
      if (is_written) operands.written.push_back(entry);
    } else if (const auto cast = casts_.find(tensor.storage().unsafeGetStorageImpl()); cast != casts_.end()) {
      TORCH_CHECK(!is_written, "autocast's copy of a sharded weight was changed in place.\nChange a clone() of it.");
      operands.all.push_back(tensors_.Find(cast->second.source));
      operands.casts.push_back(&cast->second);
    }
  };
  for (size_t i = 0; const c10::IValue& argument : call.arguments()) {
    const bool is_written = IsWritten(call.op.schema().arguments()[i++]);
    for (const c10::IValue& value : argument.isList() ? argument.toListRef() : c10::ArrayRef(argument))
      note(value, is_written);
  }
  return operands;
}

// Clipping would otherwise send every gradient to every rank, first for its norm and then to scale it. These two spare
// that, and return whether they have run the operator.

bool ShardedOperators::TakeNorms(const Call& call, const Operands& operands) {
  if (call.op.schema().name() != "aten::_foreach_norm" || call.op.schema().is_mutable()) return false;
  const std::span<const c10::IValue> arguments = call.arguments();
  const auto is_whole_gradient = [](const c10::IValue& value, const Entry* entry) {
    const at::Tensor& tensor = value.toTensor();
    return entry->is_gradient && entry->exists && tensor.dtype() == entry->shown.dtype() &&
           tensor.sizes() == entry->shown.sizes() && tensor.strides() == entry->shown.strides();
  };
  if (!arguments[1].toScalar().equal(2) || !arguments[2].isNone() ||
      !std::ranges::equal(arguments[0].toListRef(), operands.all, is_whole_gradient)) {
    return false;
  }
  const absl::StatusOr<at::Tensor> all = tensors_.GradientNorms();
  ThrowIfFailed(all.status());
  c10::List<at::Tensor> norms;
  for (const Entry* entry : operands.all)
    norms.push_back((*all)[entry->parameter].to(entry->shown.scalar_type(), /*non_blocking=*/false, /*copy=*/true));
  Return(call, norms);
  return true;
}

bool ShardedOperators::LeaveToOwners(const Call& call, const Operands& operands) {
  const c10::FunctionSchema& schema = call.op.schema();
  const c10::IValue first = call.arguments()[0];
  const auto is_gradient = [](const Entry* entry) { return entry->is_gradient && entry->exists; };
  if (operands.written != operands.all || operands.writes_other || !std::ranges::all_of(operands.all, is_gradient) ||
      !IsWritten(schema.arguments()[0]) || schema.returns().size() > 1 || first.isList() != IsForEach(call) ||
      operands.all.size() != (first.isList() ? first.toListRef().size() : 1) ||
      call.op.hasTag(at::Tag::nondeterministic_seeded)) {
    return false;
  }
  ThrowIfFailed(tensors_.Settle(/*writing=*/true));
  tensors_.DropBorrowed();
  std::vector<size_t> own;
  for (size_t i = 0; i < operands.all.size(); ++i) {
    if (operands.all[i]->values.defined()) own.push_back(i);
  }
  if (!own.empty()) {
    torch::jit::Stack stack = first.isList() ? ArgumentsAt(call, own) : call.stack;
    for (const size_t i : own) Unseal(operands.all[i]->storage);
    running_ = true;
    const absl::Cleanup seal = [&] {
      running_ = false;
      for (const size_t i : own) Seal(operands.all[i]->storage);
    };
    Call{call.op, call.keys, stack}.Redispatch();
  }
  Return(call, first);
  return true;
}

// The whole list may not fit in memory.
void ShardedOperators::RunForEachElement(const Call& call) {
  c10::List<at::Tensor> results;
  for (size_t index = 0; index < call.arguments()[0].toListRef().size(); ++index) {
    torch::jit::Stack stack = ArgumentsAt(call, {&index, 1});
    Run({call.op, call.keys, stack});
    if (!stack.empty()) results.append(stack[0].toTensorList());
  }
  Return(call, results);
}

void ShardedOperators::RunOnLoan(const Call& call, const Operands& operands) {
  const absl::Cleanup give_back = [&] {
    running_ = autocasts_ = false;
    for (const c10::Storage& cast : std::exchange(casts_in_use_, {})) Seal(cast), Attach(cast, {});
    tensors_.GiveBack(operands.all);
  };
  ThrowIfFailed(tensors_.Borrow(operands.all));
  if (!operands.written.empty()) ThrowIfFailed(tensors_.Settle(/*writing=*/true));
  running_ = true;
  for (const Cast* cast : operands.casts) {
    const c10::impl::ExcludeDispatchKeyGuard unseen(c10::python_ks);
    const c10::Storage& storage = casts_in_use_.emplace_back(cast->storage.lock());
    Seal(storage);
    Attach(storage, NewValuesFor(cast->layout).copy_(cast->source));
    Unseal(storage);
  }
  autocasts_ = tensors_.in_pass() && call.keys.has_any(c10::autocast_dispatch_keyset);
  call.Redispatch();
  // As at the start of any run, rank 0's values count, should the ranks have drawn different ones.
  for (const Entry* entry : operands.written) {
    if (!entry->is_gradient)
      ThrowIfFailed(tensors_.collectives().Broadcast(InMemoryOrder(entry->values), "the change of " + entry->name));
  }
}

void ShardedOperators::RunNested(const Call& call) {
  const bool casts = autocasts_ && call.op.schema().name() == "aten::_to_copy";
  const at::Tensor source = casts ? call.arguments()[0].toTensor() : at::Tensor();
  call.Redispatch();
  if (!casts || tensors_.Find(source) == nullptr) return;
  const at::Tensor& copy = call.stack.back().toTensor();
  if (copy.device() != source.device()) return;
  std::erase_if(casts_, [](const auto& cast) { return cast.second.storage.expired(); });
  const at::Tensor sealed = NewSealedLike(copy);
  const c10::Storage& storage = casts_in_use_.emplace_back(sealed.storage());
  Attach(storage, copy.variable_data());
  Unseal(storage);
  copy.set_data(sealed);
  casts_.emplace(storage.unsafeGetStorageImpl(),
                 Cast{storage.getWeakStorageImpl(), source.variable_data(), NewSealedLike(copy)});
}

}  // namespace lockstep::trainers
