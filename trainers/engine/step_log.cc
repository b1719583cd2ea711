#include "trainers/engine/step_log.h"

#include <ATen/ops/stack.h>

#include <cmath>
#include <map>

namespace lockstep::trainers {
namespace {

void ReadStep(std::span<Unpacker> by_rank, const auto& take_loss, const auto& take_figure) {
  for (Unpacker& message : by_rank) {
    for (int64_t left = message.Take(); left > 0; --left) {
      const double loss = message.Take(), weight = message.Take();
      take_loss(loss, weight, message.Take());
    }
    for (int64_t left = message.Take(); left > 0; --left) {
      const std::string name(message.TakeText());
      take_figure(name, message.Take());
    }
  }
}

StepTotals TotalStep(std::span<Unpacker> by_rank) {
  std::map<int, StepTotals> passes;
  Figures figures;
  std::map<std::string, int> counts;
  const auto add_loss = [&](double loss, double weight, int pass) {
    if (weight != 0) passes[pass].loss_sum += loss * weight;  // A mean of nothing is NaN, and so is 0 times that.
    passes[pass].weight_sum += weight >= 0 ? weight : NAN;
  };
  ReadStep(by_rank, add_loss, [&](const std::string& name, double value) {
    figures[name] += value;
    ++counts[name];
  });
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
    for (const auto& [name, value] : step.figures) note(value);
  }
  const at::Tensor values = unread.empty() ? at::Tensor() : at::stack(unread).cpu().to(at::kDouble);
  int64_t next = 0;
  const auto add = [&](const LazyNumber& number) {
    packer.Add(number.unread.defined() ? values.const_data_ptr<double>()[next++] : number.known);
  };
  for (const StepLog& step : steps) {
    packer.Add(step.losses.size());
    for (const StepLog::Loss& loss : step.losses) add(loss.value), add(loss.weight), packer.Add(loss.pass);
    packer.Add(step.figures.size());
    for (const auto& [name, value] : step.figures) packer.AddText(name), add(value);
  }
}

StepLog JoinSteps(std::span<Unpacker> by_rank) {
  StepLog log;
  ReadStep(
      by_rank, [&](double loss, double weight, int pass) { log.losses.push_back({{loss}, {weight}, pass}); },
      [&](const std::string& name, double value) { log.figures.emplace_back(name, LazyNumber{value}); });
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
