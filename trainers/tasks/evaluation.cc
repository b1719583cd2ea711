#include "trainers/tasks/evaluation.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <numeric>

#include "base/packing.h"
#include "base/status.h"
#include "lockstep/kernels.h"
#include "trainers/session/evaluation_batches.h"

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

  // The batch's summed loss, then the label of each image that the model got right.
  const auto test_batch = [&](BatchRange range) {
    const data::Batch batch = batches.Test(range.first, range.count);
    const at::Tensor logits = Forward(model, batch.images).to(at::kFloat);
    Packer result;
    result.Add(models::CrossEntropy(logits, batch.labels).item<double>() * range.count);
    const at::Tensor guesses = logits.argmax(1).cpu();
    for (int64_t i = 0; i < range.count; ++i) {
      const int64_t label = test.labels[range.first + i];
      if (guesses.const_data_ptr<int64_t>()[i] == label) result.Add(label);
    }
    return result.bytes();
  };
  const at::NoGradGuard no_grad;
  model.set_training(false);
  ASSIGN_OR_RETURN(const std::vector<std::string> results, TestEachBatch(test.count, batch_size, job, test_batch));
  model.set_training(true);

  Score score{.hits = std::vector<int64_t>(dataset.classes), .images = std::vector<int64_t>(dataset.classes)};
  for (const std::string& bytes : results) {
    Unpacker result(bytes);
    score.loss += result.Take();
    while (!result.empty()) ++score.hits[result.Take()];
  }
  for (const int64_t label : test.labels) ++score.images[label];
  score.loss /= test.count;
  score.accuracy = std::reduce(score.hits.begin(), score.hits.end(), 0.0) / test.count;
  return score;
}

}  // namespace lockstep::trainers
