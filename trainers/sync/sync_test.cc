// Ranks are threads here, over the in-process test plugin.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros_like.h>

#include <atomic>
#include <bit>
#include <random>
#include <thread>

#include "base/testing.h"
#include "comm/testing/ranks.h"
#include "lockstep/kernels.h"
#include "trainers/sync/checksum.h"
#include "trainers/sync/gradient_sync.h"

namespace lockstep::trainers {
namespace {

using Tensors = std::vector<at::Tensor>;
using testing::Each;

at::Tensor Random(at::IntArrayRef sizes, uint64_t seed) {
  return at::randn(sizes, at::detail::createCPUGenerator(seed));
}

TEST(Tree, AnyPlacementEndsInTheRootAndNeedsLogarithmicMemory) {
  for (int replicas = 1; replicas <= 70; ++replicas) {
    for (int processes = 1; processes <= replicas; ++processes) {
      std::vector<ReplicaRange> nodes;
      for (int rank = 0; rank < processes; ++rank) {
        const ReplicaRange own = ReplicasOfRank(rank, processes, replicas);
        const TreeWalk walk = WalkLeaves(own, replicas);
        ASSERT_LE(walk.depth, 2 * std::bit_width<unsigned>(own.size()));
        nodes.insert(nodes.end(), walk.left.begin(), walk.left.end());
      }
      ASSERT_EQ(WalkTree(nodes, replicas).left, (std::vector<ReplicaRange>{{0, replicas}}));
    }
  }
  EXPECT_EQ(WalkLeaves({0, 1024}, 1024).depth, 11);
}

// Parameters whose gradients are known: the loss is the sum of parameter * Gradient(...).
struct Toy {
  static constexpr int64_t kSizes[] = {1000, 7, 333, 64, 2049, 1};

  Toy() {
    for (const int64_t size : kSizes) {
      const at::Tensor values = Random({size}, 0).to(size == 333 ? at::kDouble : at::kFloat);
      parameters.push_back({absl::StrCat("p", parameters.size()), values.requires_grad_()});
    }
  }

  static bool Uses(int i, int replica) { return i != 3 || replica % 2 == 1; }
  at::Tensor Gradient(int i, int replica, int batch) const {
    return Random({kSizes[i]}, 1 + i + 10 * batch + 100 * replica).to(parameters[i].tensor.scalar_type());
  }

  // Each replica builds its graph in another order, so its gradients arrive in another.
  at::Tensor Loss(int replica, int batch) const {
    std::vector<int> order = {0, 1, 2, 3, 4, 5};
    std::ranges::shuffle(order, std::mt19937(replica));
    at::Tensor loss = at::zeros_like(parameters[5].tensor).sum();
    for (const int i : order) {
      if (Uses(i, replica)) loss = loss.add(parameters[i].tensor.mul(Gradient(i, replica, batch)).sum());
    }
    return loss;
  }

  // The tree by its recursive definition.
  at::Tensor Sum(int i, int begin, int end, bool compress) const {
    if (end - begin > 1) {
      const int middle = begin + std::bit_floor<unsigned>(end - begin - 1);
      return Sum(i, begin, middle, compress).add(Sum(i, middle, end, compress));
    }
    const at::Tensor leaf =
        Uses(i, begin) ? Gradient(i, begin, 0).add(Gradient(i, begin, 1)) : at::zeros_like(Gradient(i, 0, 0));
    return compress ? leaf.to(at::kHalf) : leaf;
  }

  std::vector<models::NamedTensor> parameters;
};

// Runs two steps and checks every rank's means: for their bits if the reduction is ordered.
void ExpectMeans(int processes, const Config& options, bool staged, comm::TestMemory memory = comm::TestMemory::kHost,
                 const std::vector<int>& nodes = {}) {
  const auto rank_body = [&](comm::Job& job, comm::Communicator& communicator) {
    const bool compress = options.compression == "fp16", ordered = options.reduction == "ordered";
    const Toy toy;
    const FlatLayout layout(toy.parameters);
    Collectives collectives(communicator, at::kCPU, staged);
    if (!nodes.empty()) collectives.set_nodes(nodes);
    GradientSync sync(layout, collectives, options, nullptr);
    const ReplicaRange own = ReplicasOfRank(job.rank(), processes, options.replicas);
    for (int step = 0; step < 2; ++step) {
      for (int replica = own.begin; replica < own.end; ++replica) {
        for (int batch = 0; batch < 2; ++batch) sync.Backward(toy.Loss(replica, batch), {}, batch == 1);
      }
      RETURN_IF_ERROR(sync.Finish());
      for (int i = 0; i < layout.size(); ++i) {
        const at::Tensor got = layout.View(sync.mean(), i);
        const at::Tensor want = toy.Sum(i, 0, options.replicas, compress).to(got.scalar_type()).div(options.replicas);
        if (ordered ? got.equal(want) : got.allclose(want, 0, compress ? 1e-2 : 1e-5)) continue;
        return absl::InternalError(absl::StrCat(layout.name(i), " is wrong in step ", step));
      }
    }
    return absl::OkStatus();
  };
  EXPECT_THAT(comm::RunRanks(processes, rank_body, memory), Each(absl::OkStatus()));
}

TEST(GradientSync, GivesTheTreesMeanAtAnyPlacement) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const int replicas : {1, 2, 3, 4, 6, 7}) {
    for (int processes = 1; processes <= replicas; ++processes) {
      for (int variant = 0; variant < 8; ++variant) {
        const int64_t bytes = std::array{0, 5000, 1 << 20}[random() % 3];
        const Config options{.sync_batchnorm = random() % 8 == 0,
                             .replicas = replicas,
                             .strategy = (variant & 1) != 0 ? "horovod" : "ddp",
                             .reduction = (variant & 2) != 0 ? "ordered" : "native",
                             .compression = (variant & 4) != 0 ? "fp16" : "none",
                             .bucket_mb = bytes / 1048576.0,
                             .fusion_threshold_mb = bytes / 1048576.0,
                             .cycle_time_ms = random() % 100 / 1000.0};
        SCOPED_TRACE(absl::StrCat("R=", replicas, " P=", processes, " variant=", variant, " bytes=", bytes));
        ExpectMeans(processes, options, /*staged=*/random() % 3 == 0);
      }
    }
  }
}

TEST(GradientSync, GivesTheTreesMeanOnAnyNodes) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 40; ++trial) {
    std::vector<int> nodes(3 + random() % 6);
    for (int& node : nodes) node = random() % 3;
    if (trial % 4 > 0) std::ranges::sort(nodes);
    const Config options{.replicas = std::ssize(nodes) + trial % 7,
                         .strategy = trial % 2 == 0 ? "horovod" : "ddp",
                         .compression = trial % 3 == 0 ? "fp16" : "none",
                         .bucket_mb = trial % 5 / 1000.0};
    SCOPED_TRACE(absl::StrCat("R=", options.replicas, " nodes=", testing::PrintToString(nodes)));
    ExpectMeans(nodes.size(), options, /*staged=*/random() % 3 == 0, comm::TestMemory::kHost, nodes);
  }
}

// A test double that counts the bytes which a rank sends to other nodes.
class Metered final : public comm::Communicator {
 public:
  Metered(comm::Communicator& inner, int per_node, std::atomic<size_t>& sent)
      : inner_(inner), per_node_(per_node), sent_(sent) {}

  absl::Status AllGather(comm::Buffer send, comm::Buffer receive, const comm::CallOptions& options) override {
    sent_ += send.bytes() * (size() - per_node_);
    return inner_.AllGather(send, receive, options);
  }
  absl::Status AllToAll(comm::Buffer send, std::span<const comm::Slice> to, comm::Buffer receive,
                        std::span<const comm::Slice> from, const comm::CallOptions& options) override {
    for (int peer = 0; peer < size(); ++peer) {
      if (peer / per_node_ != rank() / per_node_) sent_ += to[peer].count * comm::SizeOf(send.dtype);
    }
    return inner_.AllToAll(send, to, receive, from, options);
  }

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  int cuda_device() const override { return -1; }
  const comm::PluginInfo& plugin() const override { return inner_.plugin(); }
  absl::Status AllReduce(comm::Buffer, comm::ReduceOp, const comm::CallOptions&) override { return Unmetered(); }
  absl::Status Broadcast(comm::Buffer, int, const comm::CallOptions&) override { return Unmetered(); }
  absl::Status Barrier(const comm::CallOptions&) override { return Unmetered(); }
  absl::StatusOr<std::vector<std::string>> AllGatherOnHost(std::string, std::string_view) override {
    return Unmetered();
  }
  absl::Status Drain() override { return inner_.Drain(); }
  absl::Status Guarantee() override { return inner_.Guarantee(); }
  void Abort(const absl::Status& why) override { inner_.Abort(why); }

 private:
  static absl::Status Unmetered() { return absl::UnimplementedError("this call is not counted."); }

  comm::Communicator& inner_;
  int per_node_;
  std::atomic<size_t>& sent_;
};

TEST(OrderedReduction, SendsNoMoreFromANodeThanARingWould) {
  constexpr int64_t kCount = 48 * 100;
  for (const auto& [nodes, per_node, gradients] : {std::tuple(2, 2, 1.0), {2, 8, 1.0}, {4, 4, 1.5}, {2, 3, 1.5}}) {
    const int ranks = nodes * per_node;
    std::vector<std::atomic<size_t>> sent(nodes);
    const auto rank_body = [&](comm::Job& job, comm::Communicator& communicator) {
      Metered metered(communicator, per_node, sent[job.rank() / per_node]);
      Collectives collectives(metered, at::kCPU);
      std::vector<int> node_of_rank(ranks);
      for (int rank = 0; rank < ranks; ++rank) node_of_rank[rank] = rank / per_node;
      collectives.set_nodes(node_of_rank);
      const at::Tensor gradient = Random({kCount}, job.rank());
      return NewOrderedReduction(collectives, ranks)->Average({&gradient, 1}, gradient, "");
    };
    EXPECT_THAT(comm::RunRanks(ranks, rank_body), Each(absl::OkStatus()));
    for (const size_t bytes : sent) EXPECT_EQ(bytes, gradients * kCount * sizeof(float)) << nodes << " x " << per_node;
    EXPECT_LE(gradients, 2.0 * (ranks - 1) / ranks);
  }
}

TEST(GradientSync, WorksOverAPluginThatOnlyEnqueues) {
  for (const std::string strategy : {"ddp", "horovod"}) {
    ExpectMeans(3, {.replicas = 4, .strategy = strategy, .bucket_mb = 0}, /*staged=*/false, comm::TestMemory::kCuda);
  }
}

// Backward stops halfway until the other rank has received a mean, which only overlap lets it do.
TEST(GradientSync, SendsWhileBackwardStillRuns) {
  for (const std::string strategy : {"ddp", "horovod"}) {
    const auto rank_body = [&](comm::Job&, comm::Communicator& communicator) {
      const at::Tensor early = Random({4}, 0).requires_grad_(), late = Random({4}, 1).requires_grad_();
      const FlatLayout layout({{"early", early}, {"late", late}});
      Collectives collectives(communicator, at::kCPU);
      Timeline timeline;
      GradientSync sync(layout, collectives, {.replicas = 2, .strategy = strategy, .bucket_mb = 0}, &timeline);
      // The first pass finds out which parameters get several gradients, and sends nothing before its end.
      sync.Backward(early.mul(late).sum(), {}, true);
      RETURN_IF_ERROR(sync.Finish());
      const size_t earlier = timeline.Events(0, 0).size();
      const at::Tensor middle = early.mul(2);
      bool overlapped = false;
      middle.register_hook([&](const at::Tensor&) {
        for (int tries = 0; tries < 20000 && !overlapped;
             ++tries, std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
          overlapped = timeline.Events(0, 0).find(strategy == "horovod" ? "fused gradients\"" : "gradient bucket 0\"",
                                                  earlier) != std::string::npos;
        }
      });
      sync.Backward(middle.mul(late).sum(), {}, true);
      RETURN_IF_ERROR(sync.Finish());
      return overlapped ? absl::OkStatus() : absl::InternalError("nothing was sent during backward");
    };
    EXPECT_THAT(comm::RunRanks(2, rank_body), Each(absl::OkStatus()));
  }
}

TEST(GradientSync, HorovodNamesAGradientThatDiffersBetweenRanks) {
  const auto rank_body = [](comm::Job& job, comm::Communicator& communicator) {
    const at::Tensor weight = Random({2 + job.rank(), 3 - job.rank()}, 0).requires_grad_();
    const FlatLayout layout({{"weight", weight}});
    Collectives collectives(communicator, at::kCPU);
    GradientSync sync(layout, collectives, {.replicas = 2, .strategy = "horovod"}, nullptr);
    sync.Backward(weight.sum(), {}, true);
    return sync.Finish();
  };
  EXPECT_THAT(comm::RunRanks(2, rank_body), Each(FailsWith("sends the gradient weight [")));
}

TEST(GradientSync, ARankThatFailsInMidStepEndsTheOthers) {
  for (const std::string strategy : {"ddp", "horovod"}) {
    const auto rank_body = [&](comm::Job& job, comm::Communicator& communicator) {
      const Toy toy;
      const FlatLayout layout(toy.parameters);
      Collectives collectives(communicator, at::kCPU);
      GradientSync sync(layout, collectives, {.replicas = 3, .strategy = strategy, .bucket_mb = 0}, nullptr);
      sync.Backward(toy.Loss(job.rank(), 0), {}, true);
      if (job.rank() == 1) return job.Fail(absl::InternalError("on fire"));
      RETURN_IF_ERROR(sync.Finish());
      return job.Agree(absl::OkStatus());
    };
    EXPECT_THAT(comm::RunRanks(3, rank_body), Each(FailsWith("on fire")));
  }
}

TEST(QuickChecksum, SeesAFlippedBitAnywhere) {
  for (const at::ScalarType type : {at::kChar, at::kHalf, at::kFloat, at::kDouble}) {
    const at::Tensor values = at::randn({70001}).to(type), bytes = values.view(at::kByte);
    const uint32_t sound = QuickChecksum(values);
    for (int trial = 0; trial <= 100; ++trial) {
      uint8_t& byte = bytes.data_ptr<uint8_t>()[(bytes.numel() - 1) * trial / 100];
      byte ^= 1 << trial % 8;
      EXPECT_NE(QuickChecksum(values), sound);
      byte ^= 1 << trial % 8;
    }
    EXPECT_EQ(QuickChecksum(values.clone()), sound);
  }
}

TEST(AuditChecksum, SeesErrorsThatCancelInASum) {
  const at::Tensor values = Random({70001}, 0);
  for (const int64_t distance : {1, 1021, 1024, 2042}) {
    const at::Tensor faulty = values.clone();
    faulty[5].neg_(), faulty[5 + distance].neg_();
    EXPECT_NE(AuditChecksum(faulty), AuditChecksum(values)) << distance;
  }
}

// As on a GPU.
TEST(Accumulator, TakesWholeBucketsToTheSameBits) {
  for (const bool compress : {false, true}) {
    for (const int64_t bucket_bytes : {5000, 1 << 20}) {
      const Toy toy;
      const FlatLayout layout(toy.parameters);
      std::vector<int> ready;
      Accumulator accumulator(
          layout, WalkLeaves({0, 3}, 3), compress, [&](int i) { ready.push_back(i); }, bucket_bytes);
      for (int replica = 0; replica < 3; ++replica) {
        for (int batch = 0; batch < 2; ++batch) accumulator.Backward(toy.Loss(replica, batch), {}, batch == 1);
      }
      EXPECT_THAT(ready, testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5));
      for (int i = 0; i < layout.size(); ++i) {
        EXPECT_TRUE(layout.View(accumulator.partials()[0], i).equal(toy.Sum(i, 0, 3, compress))) << i;
        EXPECT_TRUE(accumulator.used(i));
      }
    }
  }
}

TEST(Accumulator, LayersWriteStraightIntoItAndTiedWeightsAddUp) {
  const at::Tensor weight = Random({5, 5}, 0).requires_grad_(), bias = Random({5}, 1).requires_grad_(),
                   x = Random({3, 5}, 2);
  const auto layer = [&](const at::Tensor& input) {
    return models::Linear(input, weight, bias, models::Activation::kNone);
  };
  layer(layer(x)).sum().backward();
  const at::Tensor tied_gradient = weight.grad().clone();

  const FlatLayout layout({{"weight", weight}, {"bias", bias}, {"same weight", weight}, {"frozen", x}});
  ASSERT_EQ(layout.size(), 2);
  Accumulator accumulator(layout, WalkLeaves({0, 1}, 1), false, [](int) {});
  const at::Tensor slot = layout.View(accumulator.mean(), 0);
  const void* written_at = nullptr;
  weight.register_hook([&](const at::Tensor& gradient) { written_at = gradient.const_data_ptr(); });
  accumulator.Backward(layer(x).sum(), {}, true);
  EXPECT_EQ(written_at, slot.const_data_ptr());
  accumulator.Backward(layer(layer(x)).sum(), {}, true);
  EXPECT_TRUE(slot.allclose(tied_gradient));
  EXPECT_THAT([&] { layer(x).sum().backward(); },
              testing::ThrowsMessage<std::exception>(testing::HasSubstr("plain backward()")));
}

}  // namespace
}  // namespace lockstep::trainers
