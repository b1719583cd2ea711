// A program on two ranks whose handler looks at what it would save. With an argument, rank 1 gives up in the middle.
#include <ATen/ops/ones.h>

#include <cstdio>
#include <stdexcept>

#include "lockstep/data_parallel.h"
#include "lockstep/layers.h"

int main(int argc, char** /*argv*/) {
  lockstep::models::LinearLayer layer(2, 1);
  layer.bias.detach().zero_();
  double expected = 0;
  try {
    lockstep::DataParallel parallel(layer, {.device = "cuda"});
    for (int step = 1; step < 40; ++step) {
      if (argc > 1 && step == 5 && parallel.rank() == 1) throw std::runtime_error("it gives up.");
      parallel.Backward(layer.forward(at::ones({1, 2}, parallel.device())).sum().mul((parallel.rank() + 1) * step));
      layer.bias.detach().sub_(layer.bias.grad());
      expected -= 1.5 * step;
    }
    parallel.Finish();
  } catch (const std::exception&) {
    const double bias = layer.bias.item<double>();
    std::printf(bias < 0 && bias == expected ? "saved whole steps: %g\n" : "saved a wrong bias: %g\n", bias);
  }
}
