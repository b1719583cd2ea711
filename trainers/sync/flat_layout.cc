#include "trainers/sync/flat_layout.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>
#include <set>

namespace lockstep::trainers {

FlatLayout::FlatLayout(const std::vector<models::NamedTensor>& parameters) {
  std::set<const void*> seen;
  for (const models::NamedTensor& named : parameters) {
    if (!named.tensor.defined() || !named.tensor.requires_grad() || named.tensor.numel() == 0) continue;
    if (seen.insert(named.tensor.unsafeGetTensorImpl()).second) parameters_.push_back(named);
  }
  TORCH_CHECK(!parameters_.empty(), "the model has no trainable parameters.");
  extents_.resize(parameters_.size());
  for (int i = size() - 1; i >= 0; --i) {
    TORCH_CHECK(parameter(i).device() == device(), "the model must be on one device, but ", name(0), " is on ",
                device(), " and ", name(i), " on ", parameter(i).device(), ".");
    auto segment = std::ranges::find(segments_, parameter(i).scalar_type(), &Segment::dtype);
    if (segment == segments_.end()) segment = segments_.insert(segment, {parameter(i).scalar_type(), 0});
    constexpr int64_t kAlignment = 32;  // In elements: 64 bytes even of halves.
    const int64_t count = (parameter(i).numel() + kAlignment - 1) / kAlignment * kAlignment;
    extents_[i] = {static_cast<int>(segment - segments_.begin()), segment->count, count};
    segment->count += count;
  }
}

std::vector<at::Tensor> FlatLayout::parameters() const {
  std::vector<at::Tensor> tensors;
  for (const auto& [name, tensor] : parameters_) tensors.push_back(tensor);
  return tensors;
}

std::vector<Bucket> FlatLayout::Buckets(int64_t bytes) const {
  constexpr int64_t kFirstBucketBytes = 1 << 20;
  std::vector<Bucket> buckets;
  std::map<int, Bucket> open;  // By segment.
  for (int i = size() - 1; i >= 0; --i) {
    Bucket& bucket = open.try_emplace(extent(i).segment, Bucket{{}, extent(i)}).first->second;
    bucket.members.push_back(i);
    bucket.extent.count = extent(i).end() - bucket.extent.offset;
    const int64_t enough = buckets.empty() ? std::min(bytes, kFirstBucketBytes) : bytes;
    if (bucket.extent.count * parameter(i).element_size() >= enough)
      buckets.push_back(std::move(open.extract(extent(i).segment).mapped()));
  }
  for (auto& [segment, bucket] : open) buckets.push_back(std::move(bucket));
  return buckets;
}

Flat FlatLayout::Zeros(std::optional<at::ScalarType> dtype) const {
  Flat flat;
  for (const Segment& segment : segments_) {
    flat.push_back(at::zeros({segment.count}, at::TensorOptions(device()).dtype(dtype.value_or(segment.dtype))));
  }
  return flat;
}

at::Tensor FlatLayout::ShapedLike(const at::Tensor& elements, int i) const {
  const at::Tensor& like = parameter(i);
  const at::Tensor values = elements.narrow(0, 0, like.numel());
  return like.is_non_overlapping_and_dense() ? values.as_strided(like.sizes(), like.strides())
                                             : values.view(like.sizes());
}

std::vector<at::Tensor> FlatLayout::Views(const Flat& flat) const {
  std::vector<at::Tensor> views;
  for (int i = 0; i < size(); ++i) views.push_back(View(flat, i));
  return views;
}

Flat FlatLayout::Flatten() const {
  Flat flat = Zeros();
  for (int i = 0; i < size(); ++i) parameter(i).set_data(View(flat, i).copy_(parameter(i).detach()));
  return flat;
}

}  // namespace lockstep::trainers
