#ifndef TRAINERS_API_EVALUATION_H_
#define TRAINERS_API_EVALUATION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "comm/job.h"
#include "trainers/record/record.h"

// What a program makes of each batch of an evaluation, as the bytes that ranks exchange. These may throw.
namespace lockstep::trainers {

// Works on no batch twice, even if an elastic run has to start the evaluation over.
class BatchResults {
 public:
  using Work = std::function<std::string(int64_t first, const at::Tensor& rows)>;

  BatchResults(int64_t count, int64_t batch_size, Work work)
      : count_(count), batch_size_(batch_size), work_(std::move(work)) {}

  // One rank works on each batch, and all get the results. If there is a `needs_all`, all ranks work on the first
  // batch, and then on the rest if that holds.
  absl::Status Share(comm::Job& job, const std::function<bool()>& needs_all);
  std::vector<std::string> all() && { return std::move(all_); }

 private:
  const std::string& Of(int64_t first);

  const int64_t count_, batch_size_;
  const Work work_;
  std::map<int64_t, std::string> own_;
  std::vector<std::string> all_;
};

// The figure "weight", or else `rows`, is the batch's weight.
std::string PackFigures(Figures figures, int64_t rows);
Figures MeanFigures(const std::vector<std::string>& batches);

// `outputs` has a row for each of the batch's.
std::string PackOutputs(const at::Tensor& outputs, int64_t rows);
at::Tensor JoinOutputs(const std::vector<std::string>& batches);

}  // namespace lockstep::trainers

#endif  // TRAINERS_API_EVALUATION_H_
