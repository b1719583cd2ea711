// Ranks are threads here, over the in-process test plugin.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros_like.h>

#include <bit>
#include <random>
#include <thread>

#include "base/testing.h"
#include "comm/testing/ranks.h"
#include "lockstep/kernels.h"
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
void ExpectMeans(int processes, const Config& options, bool staged, comm::TestMemory memory = comm::TestMemory::kHost) {
  const auto rank_body = [&](comm::Job& job, comm::Communicator& communicator) {
    const bool compress = options.compression == "fp16", ordered = options.reduction == "ordered";
    const Toy toy;
    const FlatLayout layout(toy.parameters);
    Collectives collectives(communicator, at::kCPU, staged);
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
      const at::Tensor middle = early.mul(2);
      bool overlapped = false;
      middle.register_hook([&](const at::Tensor&) {
        for (int tries = 0; tries < 20000 && !overlapped;
             ++tries, std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
          overlapped = timeline.Events(0, 0).find(strategy == "horovod" ? "fused gradients\""
                                                                        : "gradient bucket 0\"") != std::string::npos;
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
