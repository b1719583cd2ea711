#include "trainers/tasks/evaluation.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cross_entropy_loss.h>

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "trainers/packing.h"

namespace lockstep::trainers {

at::Tensor Forward(const models::Model& model, const at::Tensor& images) {
  if (model.channels_last) return model.forward(images);
  // With one channel both layouts are contiguous, and only the strides tell a convolution which to answer in.
  return model.forward(images.contiguous().view(-1).view(images.sizes()));
}

absl::StatusOr<Score> Evaluate(const models::Model& model, const data::Dataset& dataset, data::Batches& batches,
                               comm::Job& job) {
  const data::Split& test = dataset.test;
  constexpr int64_t kPixelsInBatch = 1 << 17;
  const int64_t batch_size = std::clamp<int64_t>(kPixelsInBatch / (test.height * test.width), 1, 256);
  const int64_t batch_count = (test.count + batch_size - 1) / batch_size;

  // The hits of each class, then the summed loss of each of this rank's batches.
  std::vector<double> own(dataset.classes);
  const at::NoGradGuard no_grad;
  model.set_training(false);
  for (int64_t index = job.rank(); index < batch_count; index += job.size()) {
    const int64_t first = index * batch_size, count = std::min(batch_size, test.count - first);
    const data::Batch batch = batches.Test(first, count);
    const at::Tensor logits = Forward(model, batch.images).to(at::kFloat);
    own.push_back(at::cross_entropy_loss(logits, batch.labels, {}, at::Reduction::Sum).item<double>());
    const at::Tensor guesses = logits.argmax(1).cpu();
    for (int64_t i = 0; i < count; ++i) {
      const int64_t label = test.labels[first + i];
      if (guesses.const_data_ptr<int64_t>()[i] == label) ++own[label];
    }
  }
  model.set_training(true);

  ASSIGN_OR_RETURN(const std::vector<std::string> packed, job.AllGather(Pack(own)));
  Score score{.hits = std::vector<int64_t>(dataset.classes), .images = std::vector<int64_t>(dataset.classes)};
  std::vector<std::vector<double>> by_rank;
  for (const std::string& bytes : packed) {
    by_rank.push_back(Unpack(bytes));
    for (int64_t label = 0; label < dataset.classes; ++label) score.hits[label] += by_rank.back()[label];
  }
  for (int64_t index = 0; index < batch_count; ++index)
    score.loss += by_rank[index % job.size()][dataset.classes + index / job.size()];
  for (const int64_t label : test.labels) ++score.images[label];
  score.loss /= test.count;
  score.accuracy = std::reduce(score.hits.begin(), score.hits.end(), 0.0) / test.count;
  return score;
}

}  // namespace lockstep::trainers
