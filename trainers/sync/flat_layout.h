#ifndef TRAINERS_SYNC_FLAT_LAYOUT_H_
#define TRAINERS_SYNC_FLAT_LAYOUT_H_

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "lockstep/model.h"

namespace lockstep::trainers {

// A value for each parameter, in one flat tensor for each dtype.
using Flat = std::vector<at::Tensor>;

// A run of elements of a Flat.
struct Extent {
  int segment = 0;
  int64_t offset = 0;
  int64_t count = 0;

  int64_t end() const { return offset + count; }
  at::Tensor Of(const Flat& flat) const { return flat[segment].narrow(0, offset, count); }
};

// Parameters that are neighbours in a Flat.
struct Bucket {
  std::vector<int> members;
  Extent extent;
};

// Where each trainable parameter lies in a Flat: last parameter first, as gradients mostly arrive in that order, and
// each aligned to 64 bytes, as BLAS kernels round differently by alignment. The gaps hold zeros.
class FlatLayout {
 public:
  // Leaves out frozen parameters, and all but the first name of a tied one.
  explicit FlatLayout(const std::vector<models::NamedTensor>& parameters);

  int size() const { return static_cast<int>(parameters_.size()); }
  const std::string& name(int i) const { return parameters_[i].name; }
  const at::Tensor& parameter(int i) const { return parameters_[i].tensor; }
  std::vector<at::Tensor> parameters() const;
  const Extent& extent(int i) const { return extents_[i]; }  // With the gap after it.
  int64_t bytes(int i) const { return extents_[i].count * parameter(i).element_size(); }
  at::Device device() const { return parameter(0).device(); }

  // All parameters in buckets of at least `bytes`, in the order that these fill. As in PyTorch, the first is small, so
  // that sending starts early.
  std::vector<Bucket> Buckets(int64_t bytes) const;

  Flat Zeros(std::optional<at::ScalarType> dtype = std::nullopt) const;
  // Shaped and laid out like parameter i.
  at::Tensor ShapedLike(const at::Tensor& elements, int i) const;
  at::Tensor View(const Flat& flat, int i) const { return ShapedLike(extents_[i].Of(flat), i); }
  std::vector<at::Tensor> Views(const Flat& flat) const;
  // Moves the parameters themselves into a new Flat.
  Flat Flatten() const;

 private:
  struct Segment {
    at::ScalarType dtype;
    int64_t count;
  };

  std::vector<models::NamedTensor> parameters_;
  std::vector<Extent> extents_;
  std::vector<Segment> segments_;
};

}  // namespace lockstep::trainers

#endif  // TRAINERS_SYNC_FLAT_LAYOUT_H_
