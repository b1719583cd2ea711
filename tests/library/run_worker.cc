// One rank of run_test.py and run_placements_test.py. It sees only what a user's program does.
//   run_worker SCENARIO OUT [KEY=VALUE...]

#include <lockstep/run.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/optim/sgd.h>
#include <torch/serialize.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace {

using lockstep::Run;
using lockstep::Step;

constexpr int64_t kSamples = 45;  // Four replicas of batch 5 pad it, and end on a short batch.
std::map<std::string, std::string> arguments;
volatile std::sig_atomic_t handled = 0;

std::string Text(const std::string& key, const std::string& otherwise) {
  return arguments.contains(key) ? arguments[key] : otherwise;
}
int64_t Number(const std::string& key, int64_t otherwise) { return std::stol(Text(key, std::to_string(otherwise))); }

lockstep::RunOptions Options() {
  return {.replicas = Number("replicas", 4),
          .seed = Number("seed", 0),
          .out = arguments["out"],
          .device = Text("device", "cpu"),
          .strategy = Text("strategy", "ddp"),
          .settings = {{Text("key", "colour"), Text("colour", "red")}},
          .audit = std::stod(Text("audit", "0")),
          .shard = Text("shard", "none")};
}

struct Net : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x) {
    return head(torch::dropout(norm(hidden(x * gain)).tanh(), 0.2, is_training())).squeeze(1);
  }

  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(3, 6));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(6));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(6, 1));
  at::Tensor rare = register_parameter("rare", torch::ones({2}));
  at::Tensor never = register_parameter("never", torch::ones({2}));
  at::Tensor frozen = register_parameter("frozen", torch::ones({2}), /*requires_grad=*/false);
  at::Tensor gain = register_buffer("gain", torch::ones({1}));
};

// Has no `save`.
struct PlainDescent : torch::optim::Optimizer {
  explicit PlainDescent(const std::vector<at::Tensor>& parameters)
      : Optimizer(parameters, std::make_unique<torch::optim::SGDOptions>(0.1)) {}
  at::Tensor step(LossClosure closure) override {
    at::Tensor loss = closure();
    for (const at::Tensor& parameter : parameters()) {
      if (parameter.grad().defined()) parameter.detach().sub_(parameter.grad(), 0.1);
    }
    return loss;
  }
};

std::unique_ptr<torch::optim::Optimizer> NewOptimizer(const std::vector<at::Tensor>& parameters) {
  namespace optim = torch::optim;
  const std::string name = Text("optimizer", "adamw");
  const double lr = std::stod(Text("lr", "0.05"));
  if (name == "adagrad") return std::make_unique<optim::Adagrad>(parameters, lr);
  if (name == "rmsprop") return std::make_unique<optim::RMSprop>(parameters, optim::RMSpropOptions(lr).momentum(0.5));
  if (name == "lbfgs") return std::make_unique<optim::LBFGS>(parameters, optim::LBFGSOptions(lr).max_iter(3));
  if (name == "own") return std::make_unique<PlainDescent>(parameters);
  return std::make_unique<optim::AdamW>(parameters, optim::AdamWOptions(lr).weight_decay(0.1));
}

// All that could let the placement or a stop into the result. The last rank signals itself at step `stop`. Rank 2
// computes wrongly from step `wrong` on, and dies in the place `die_in` of the first epoch's last step.
void Train() {
  const at::Tensor x = torch::randn({kSamples, 3}), y = x.sum(1).sin();
  const auto net = std::make_shared<Net>();
  if (Text("alias", "no") == "yes") {
    net->to(torch::Device(Text("device", "cpu")));  // A later move would part them.
    net->never.set_data(net->rare);
  }
  const auto optimizer = NewOptimizer(net->parameters());
  torch::optim::StepLR scheduler(*optimizer, 2, 0.8);
  torch::nn::Linear average(6, 1);
  at::Tensor noise_sum;
  int64_t steps = 0;
  double loss_sum = 0;
  std::string trail;

  Run run(net, *optimizer, Options());
  average->to(run.device());
  run.Keep("scheduler", scheduler);
  run.Keep("average", *average);
  run.Keep("noise", noise_sum);
  run.Keep("steps", steps);
  run.Keep("loss", loss_sum);
  run.Keep("trail", [&] { return trail; }, [&](const std::string& saved) { trail = saved; });
  const auto loss_of = [&](const at::Tensor& rows) {
    return (net->forward(x.index_select(0, rows).to(run.device())) - y.index_select(0, rows).to(run.device()))
        .square()
        .mean();
  };
  for (Step& step : run.Steps(kSamples, {.batch_size = 5, .epochs = Number("epochs", 3)})) {
    TORCH_CHECK(step.index() == steps++);
    if (step.index() == Number("break", -1)) break;
    if (step.index() == Number("stop", -1) && run.rank() == run.size() - 1) std::raise(SIGTERM);
    const auto may_die_in = [&](const char* place) {
      if (Text("die_in", "") == place && step.index() == 2 && run.rank() == 2) std::raise(SIGKILL);
    };
    const at::Tensor noise = torch::rand({1}, run.device());
    const auto pass = [&] {
      for (const at::Tensor& rows : step) {
        at::Tensor loss = loss_of(rows);
        if (step.replica() == step.index()) loss = loss + net->rare.square().sum();
        if (step.index() >= Number("wrong", INT64_MAX) && run.rank() == 2) loss = loss * 1.001;
        may_die_in("pass");
        run.Backward(loss, 1 + rows[0].item<double>());
        run.Log("first row", rows[0].item<double>() / 7);
      }
      return torch::tensor(step.Loss());
    };
    if (Text("update", "") == "run") {
      pass();
      run.Update(*optimizer);
    } else {
      optimizer->step(pass);
    }
    may_die_in("update");
    scheduler.step();
    noise_sum = (noise_sum.defined() ? noise_sum + noise : noise) + torch::rand({1}, run.device());
    if (step.index() % 4 == 1) net->gain.copy_(1 + 0.01 * noise_sum);
    average->weight.detach().lerp_(net->head->weight.detach(), 0.5);
    loss_sum += step.Loss();
    trail += std::to_string(step.epoch());
    run.Log("sum", loss_sum + average->weight.sum().item<double>() + std::stod(trail));
    if (step.ends_epoch())
      run.Evaluate(kSamples, 7, [&](const at::Tensor& rows) {
        may_die_in("evaluation");
        return lockstep::Figures{{"test_loss", loss_of(rows).item<double>()}, {"draw", torch::rand({}).item<double>()}};
      });
  }
  run.Log("last", loss_sum);
  run.Finish();
  TORCH_CHECK(net->never.cpu().equal(torch::ones({2})), "an unused parameter has decayed");
  std::printf("rank %d ends with %a\n", run.rank(), net->norm->running_mean.sum().item<double>());
}

// The gradient and the figures against plain arithmetic.
void Match() {
  const at::Tensor x = torch::randn({20, 3});
  Net net;
  torch::optim::SGD optimizer(net.parameters(), 0);
  Run run(net, optimizer, Options());
  const at::Tensor& w = net.hidden->weight;
  const auto losses_of = [&](const at::Tensor& rows) {
    return x.index_select(0, rows).to(run.device()).mv(w[0]).square();
  };
  // Row r has r % 3 tokens, or none in the last step unless it is row 1.
  const auto tokens_of = [&](const at::Tensor& rows, int64_t step) {
    return (step == 2 ? rows.eq(1) : rows.remainder(3)).to(run.device(), at::kFloat);
  };
  for (Step& step : run.Steps(20, {.batch_size = 5, .epochs = 3})) {
    for (const at::Tensor& rows : step) {
      const std::vector<at::Tensor> parts = rows.split(step.index() == 1 ? 2 : 5);
      for (const at::Tensor& part : parts) {
        const at::Tensor tokens = tokens_of(part, step.index());
        at::Tensor loss = (losses_of(part) * tokens).sum() / tokens.sum();
        if (step.index() == 0 && step.replica() == 1) loss = loss + net.rare.sum() / tokens.sum();
        const double weight = tokens.sum().item<double>();
        &part == &parts.back() ? run.Backward(loss, weight) : run.Accumulate(loss, weight);
      }
    }
    const at::Tensor tokens = tokens_of(torch::arange(20), step.index());
    const at::Tensor slopes = 2 * x.to(run.device()).mv(w[0].detach()) * tokens;
    TORCH_CHECK(w.grad()[0].cpu().allclose(x.t().mv(slopes.cpu()) / tokens.sum().cpu(), 1e-5, 1e-6), "step ",
                step.index());
    const double mean = ((losses_of(torch::arange(20)) * tokens).sum().item<double>() + (step.index() == 0 ? 2 : 0)) /
                        tokens.sum().item<double>();
    TORCH_CHECK(std::abs(step.Loss() - mean) < 1e-5, step.Loss(), " is not ", mean);
    TORCH_CHECK(!net.never.grad().defined() && net.rare.grad().defined() == (step.index() == 0));
    if (step.index() == 0) TORCH_CHECK(net.rare.grad().cpu().allclose(torch::ones({2}) / tokens.sum().cpu()));
  }
  net.norm->eval();
  const lockstep::Figures by_rows = run.Evaluate(11, 4, [&](const at::Tensor& rows) {
    TORCH_CHECK(!net.head->is_training() && !at::GradMode::is_enabled());
    return lockstep::Figures{{"row", rows.to(at::kDouble).mean().item<double>()}};
  });
  const lockstep::Figures weighted = run.Evaluate(3, 1, [](const at::Tensor& rows) {
    return lockstep::Figures{{"inverse", 1 / rows.item<double>()}, {"weight", rows.item<double>()}};
  });
  TORCH_CHECK(by_rows.at("row") == 5 && weighted.at("inverse") == 2.0 / 3);
  TORCH_CHECK(net.head->is_training() && !net.norm->is_training());
  run.Finish();
  std::printf("rank %d of %d matches\n", run.rank(), run.size());
}

// Changes on the way what no Keep names. `edit` makes it another program.
void Change() {
  const at::Tensor x = torch::randn({kSamples, 3});
  Net net;
  torch::optim::AdamW optimizer(net.head->parameters(), 0.05);
  Run run(net, optimizer, Options());
  int64_t turns = 0;
  for (Step& step : run.Steps(kSamples, {.batch_size = 5, .epochs = Number("epochs", 3)})) {
    if (step.index() == 1) {
      optimizer.add_param_group(net.hidden->parameters());
      net.head->bias.requires_grad_(false);
      net.norm->eval();
      optimizer.add_param_group(std::vector{net.frozen.requires_grad_()});
    }
    double draws[2] = {};
    for (double& draw : draws) {
      for (const at::Tensor& rows : step) {
        draw = torch::rand({}).item<double>();
        const at::Tensor scores =
            net.frozen[0] * net.forward(x.index_select(0, rows)) + (arguments.contains("counts") ? ++turns : 0);
        run.Backward(arguments.contains("edit") ? scores.abs().mean() : scores.square().mean());
      }
      optimizer.step();
    }
    TORCH_CHECK(draws[0] != draws[1], "two passes drew the same number");
  }
  TORCH_CHECK(net.frozen[0].item<double>() != 1, "a thawed parameter has not trained");
  const auto twice = [](const at::Tensor& rows) { return 2 * rows; };
  TORCH_CHECK(run.Predict(11, 4, twice).equal(2 * torch::arange(11)), "the predictions are out of order");
  run.Finish();
}

// The last rank makes the mistake.
void Misuse(const std::string& mistake) {
  Net net;
  std::vector<at::Tensor> parameters = net.parameters();
  if (mistake == "stray") parameters.push_back(torch::ones({7}).requires_grad_());
  torch::optim::SGD optimizer(parameters, 0.1);
  Run run(net, optimizer, Options());
  const auto makes = [&](const char* name) { return mistake == name && run.rank() == run.size() - 1; };
  int64_t late = 0;
  try {
    for (Step& step : run.Steps(mistake == "empty" ? 0 : kSamples, {.batch_size = 5})) {
      if (makes("skip")) continue;
      if (makes("outside")) run.Backward(net.rare.sum());
      if (makes("late")) run.Keep("late", late);
      if (makes("throw")) throw std::logic_error("the program's own fault");
      if (makes("die")) std::raise(SIGKILL);
      if (mistake == "return" && step.index() == 1) return;
      for (const at::Tensor& rows : step) {
        const at::Tensor losses = net.forward(torch::randn({rows.size(0), 3})).square(), loss = losses.mean();
        if (makes("thaw")) net.frozen.requires_grad_();
        if (makes("forget")) continue;
        if (makes("plain")) loss.backward();
        if (makes("vector")) run.Backward(losses);
        if (makes("nan"))
          run.Backward(loss * NAN);
        else
          run.Backward(loss, makes("negative") ? -1 : mistake == "weightless" ? 0 : 5);
        if (makes("clip")) net.head->weight.grad().clamp_(-1, 1);
        if (makes("twice")) run.Backward(loss);
        if (makes("leave")) break;
        if (makes("edit")) net.rare.detach().add_(1);
        if (makes("figure")) run.Log("loss", 1);
      }
      if (!makes("drift")) optimizer.step();
    }
    if (makes("again")) run.Steps(kSamples);
    run.Finish();
  } catch (const lockstep::Error&) {
    // Slower than the grace that a process gets which has not noticed the failure.
    sleep(Number("dawdle", 0));
    torch::save(net.parameters(), arguments["out"] + ".saved");
    throw;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  arguments["out"] = argv[2];
  for (int i = 3; i < argc; ++i) {
    const std::string argument = argv[i];
    arguments[argument.substr(0, argument.find('='))] = argument.substr(argument.find('=') + 1);
  }
  if (arguments.contains("handler")) std::signal(SIGTERM, [](int) { handled = 1; });
  if (!arguments.contains("unseeded")) torch::manual_seed(0);
  const std::string scenario = argv[1];
  scenario == "train" ? Train() : scenario == "match" ? Match() : scenario == "change" ? Change() : Misuse(scenario);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s%s\n", error.what(), handled ? " The handler ran." : "");
  return 1;
}
