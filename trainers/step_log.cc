#include "trainers/step_log.h"

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>

#include <map>

namespace lockstep::trainers {
namespace {

void ReadStep(std::span<Unpacker> by_rank, const auto& take_loss, const auto& take_figure) {
  for (Unpacker& message : by_rank) {
    for (int64_t left = message.Take(); left > 0; --left) {
      const double loss = message.Take();
      take_loss(loss, message.Take());
    }
    for (int64_t left = message.Take(); left > 0; --left) {
      const std::string name(message.TakeText());
      take_figure(name, message.Take());
    }
  }
}

StepTotals TotalStep(std::span<Unpacker> by_rank) {
  StepTotals totals;
  std::map<std::string, int> counts;
  const auto add_loss = [&](double loss, double weight) {
    totals.loss_sum += loss * weight;
    totals.weight_sum += weight;
  };
  ReadStep(by_rank, add_loss, [&](const std::string& name, double value) {
    totals.figures[name] += value;
    ++counts[name];
  });
  for (auto& [name, value] : totals.figures) value /= counts[name];
  return totals;
}

}  // namespace

void PackSteps(std::span<const StepLog> steps, Packer& packer) {
  std::vector<at::Tensor> losses;
  for (const StepLog& step : steps) {
    for (const StepLog::Loss& loss : step.losses) losses.push_back(loss.value);
  }
  const at::Tensor values = losses.empty() ? at::Tensor() : at::stack(losses).cpu().to(at::kDouble);
  for (int64_t next = 0; const StepLog& step : steps) {
    packer.Add(step.losses.size());
    for (const StepLog::Loss& loss : step.losses) packer.Add(values.const_data_ptr<double>()[next++]).Add(loss.weight);
    packer.Add(step.figures.size());
    for (const auto& [name, value] : step.figures) packer.AddText(name).Add(value);
  }
}

StepLog JoinSteps(std::span<Unpacker> by_rank) {
  StepLog log;
  ReadStep(
      by_rank,
      [&](double loss, double weight) { log.losses.push_back({at::scalar_tensor(loss, at::kDouble), weight}); },
      [&](const std::string& name, double value) { log.figures.emplace_back(name, value); });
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
