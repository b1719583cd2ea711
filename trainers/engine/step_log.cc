#include "trainers/engine/step_log.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace lockstep::trainers {
namespace {

StepTotals TotalStep(std::span<Unpacker> by_rank) {
  const StepLog log = JoinSteps(by_rank);
  std::map<int, StepTotals> passes;
  for (const auto& [loss, weight, pass, replica] : log.losses) {
    // A mean of nothing is NaN, and so is 0 times that.
    if (weight.known != 0) passes[pass].loss_sum += loss.known * weight.known;
    passes[pass].weight_sum += weight.known >= 0 ? weight.known : NAN;
  }
  Figures figures;
  std::map<std::string, int> counts;
  for (const auto& [name, value, replica] : log.figures) {
    figures[name] += value.known;
    ++counts[name];
  }
  for (auto& [name, value] : figures) value /= counts[name];
  for (const auto& [pass, totals] : passes) {
    if (passes.size() > 1) figures[LossOfPass(pass)] = totals.loss();
  }
  const StepTotals last = passes.empty() ? StepTotals() : passes.rbegin()->second;
  return {last.loss_sum, last.weight_sum, std::move(figures)};
}

}  // namespace

void PackSteps(std::span<const StepLog> steps, Packer& packer) {
  std::vector<at::Tensor> unread;
  const auto note = [&](const LazyNumber& number) {
    if (number.unread.defined()) unread.push_back(number.unread);
  };
  for (const StepLog& step : steps) {
    for (const StepLog::Loss& loss : step.losses) note(loss.value), note(loss.weight);
    for (const StepLog::Figure& figure : step.figures) note(figure.value);
  }
  const at::Tensor values = unread.empty() ? at::Tensor() : at::stack(unread).cpu().to(at::kDouble);
  int64_t next = 0;
  const auto add = [&](const LazyNumber& number) {
    packer.Add(number.unread.defined() ? values.const_data_ptr<double>()[next++] : number.known);
  };
  for (const StepLog& step : steps) {
    packer.Add(step.losses.size());
    for (const StepLog::Loss& loss : step.losses)
      add(loss.value), add(loss.weight), packer.Add(loss.pass).Add(loss.replica);
    packer.Add(step.figures.size());
    for (const auto& [name, value, replica] : step.figures) packer.AddText(name), add(value), packer.Add(replica);
  }
}

StepLog JoinSteps(std::span<Unpacker> by_rank) {
  StepLog log;
  for (Unpacker& message : by_rank) {
    const auto whole_number = [&message] { return static_cast<int>(message.Take()); };
    for (int left = whole_number(); left > 0; --left)
      log.losses.push_back({{message.Take()}, {message.Take()}, whole_number(), whole_number()});
    for (int left = whole_number(); left > 0; --left)
      log.figures.push_back({std::string(message.TakeText()), {message.Take()}, whole_number()});
  }
  std::ranges::stable_sort(log.losses, {}, &StepLog::Loss::replica);
  std::ranges::stable_sort(log.figures, {}, &StepLog::Figure::replica);
  return log;
}

std::string TotalSteps(std::span<Unpacker> by_rank) {
  Packer packer;
  while (!by_rank[0].empty()) {
    const StepTotals totals = TotalStep(by_rank);
    packer.Add(totals.loss_sum).Add(totals.weight_sum).Add(totals.figures.size());
    for (const auto& [name, value] : totals.figures) packer.AddText(name).Add(value);
  }
  return packer.bytes();
}

StepTotals UnpackTotals(Unpacker& totals) {
  StepTotals step{.loss_sum = totals.Take(), .weight_sum = totals.Take()};
  for (int64_t left = totals.Take(); left > 0; --left) {
    const std::string name(totals.TakeText());
    step.figures[name] = totals.Take();
  }
  return step;
}

}  // namespace lockstep::trainers
