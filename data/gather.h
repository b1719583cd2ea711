#ifndef DATA_GATHER_H_
#define DATA_GATHER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "data/transform.h"

namespace lockstep::data {

// Makes batches on the CPU, without allocating.
class Gatherer {
 public:
  // For images of the shape of those in `like`. With empty `statistics` they are not normalized.
  Gatherer(const Split& like, const Statistics& statistics);

  // Writes an NHWC image and a label for each draw.
  void Gather(const Split& split, std::span<const Draw> draws, float* images, int64_t* labels);

 private:
  std::vector<uint8_t> augmented_;
  // The statistics, repeated for each pixel of an image so that one flat loop applies them.
  std::vector<float> mean_;
  std::vector<float> deviation_;
};

}  // namespace lockstep::data

#endif  // DATA_GATHER_H_
