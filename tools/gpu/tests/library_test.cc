// The parts of the GPU path that the command doesn't show. It fails without a GPU.
#include <ATen/ops/ones.h>
#include <cuda_runtime_api.h>
#include <torch/optim/sgd.h>

#include <atomic>
#include <thread>

#include "absl/strings/str_split.h"
#include "base/testing.h"
#include "comm/testing/ranks.h"
#include "lockstep/data_parallel.h"
#include "lockstep/layers.h"
#include "trainers/device/cuda_calls.h"
#include "trainers/sync/gradient_sync.h"

namespace lockstep::trainers {
namespace {

// Rank 0's GPU is held up in the middle of backward until the gradient that was finished before has been sent.
TEST(Staging, AFinishedGradientDoesNotWaitForLaterKernels) {
  const auto rank_body = [](comm::Job& job, comm::Communicator& communicator) {
    const at::Device device(job.rank() == 0 ? "cuda:0" : "cpu");
    const at::Tensor early = at::ones({1}, device).requires_grad_(),
                     late = at::ones({1 << 18}, device).requires_grad_();
    const FlatLayout layout({{"early", early}, {"late", late}});
    Collectives collectives(communicator, device);
    Timeline timeline;
    GradientSync sync(layout, collectives, {.replicas = 2, .strategy = "horovod", .cycle_time_ms = 1000}, &timeline);
    // The first pass sends nothing before its end, as a parameter might get a second gradient.
    sync.Backward(early.mul(late).sum(), {}, true);
    RETURN_IF_ERROR(sync.Finish());
    const auto count_sends = [&] {
      return std::vector<std::string>(absl::StrSplit(timeline.Events(0, 0), "fused gradients\"")).size() - 1;
    };
    const size_t earlier_sends = count_sends();
    std::atomic<bool> released = false;
    bool sent = device.is_cpu();
    const at::Tensor middle = early.mul(2);
    middle.register_hook([&](const at::Tensor&) {
      if (device.is_cpu()) return;
      const auto hold = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
      cudaLaunchHostFunc(static_cast<cudaStream_t>(CurrentStream(device).handle), hold, &released);
      for (int tries = 0; tries < 2000 && !sent; ++tries, std::this_thread::sleep_for(std::chrono::milliseconds(10)))
        sent = count_sends() > earlier_sends;
      released = true;
      released.notify_all();
    });
    sync.Backward(middle.mul(late).sum(), {}, true);
    RETURN_IF_ERROR(sync.Finish());
    EXPECT_EQ(layout.View(sync.mean(), 1).min().item<float>(), 2);
    return sent ? absl::OkStatus() : absl::InternalError("the copy waited for the rest of backward");
  };
  EXPECT_THAT(comm::RunRanks(2, rank_body), testing::Each(absl::OkStatus()));
}

TEST(DataParallel, BroadcastStateMovesStateThatDatesFromTheCpu) {
  models::LinearLayer layer(2, 1);
  torch::optim::SGD sgd(layer.parameters(), torch::optim::SGDOptions(1).momentum(0.5));
  layer.forward(at::ones({1, 2})).sum().backward();
  sgd.step();
  sgd.zero_grad();
  const float bias = layer.bias.item<float>();

  DataParallel parallel(layer, {.device = "cuda"});
  parallel.BroadcastState(sgd);
  parallel.Backward(layer.forward(at::ones({1, 2}, parallel.device())).sum());
  sgd.step();
  EXPECT_FLOAT_EQ(layer.bias.item<float>(), bias - 1.5);
  parallel.Finish();
}

}  // namespace
}  // namespace lockstep::trainers
