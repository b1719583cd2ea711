// A small transformer that learns the lines of a text file, byte by byte. Lines differ in length, so each batch's loss
// is weighted by its tokens.
//
//   lockstep launch --nproc-per-node=2 -- ./char_transformer FILE runs/text [EPOCHS [DROPOUT]]

#include <lockstep/run.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adamw.h>

#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

namespace nn = torch::nn;

constexpr int64_t kContext = 64, kWidth = 32, kHeads = 4, kPadding = -1;

struct Block : nn::Module {
  torch::Tensor forward(torch::Tensor x, double dropout) {
    const auto parts = attention_in(attention_norm(x)).unflatten(2, {3, kHeads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const torch::Tensor mixed =
        torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, /*is_causal=*/true);
    x = x + torch::dropout(attention_out(mixed.transpose(1, 2).flatten(2)), dropout, is_training());
    return x + torch::dropout(down(torch::gelu(up(feed_norm(x)))), dropout, is_training());
  }

  nn::LayerNorm attention_norm = register_module("attention_norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::Linear attention_in =
      register_module("attention_in", nn::Linear(nn::LinearOptions(kWidth, 3 * kWidth).bias(false)));
  nn::Linear attention_out = register_module("attention_out", nn::Linear(kWidth, kWidth));
  nn::LayerNorm feed_norm = register_module("feed_norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::Linear up = register_module("up", nn::Linear(kWidth, 4 * kWidth));
  nn::Linear down = register_module("down", nn::Linear(4 * kWidth, kWidth));
};

struct Transformer : nn::Module {
  torch::Tensor forward(const torch::Tensor& bytes, double dropout) {
    return head(second->forward(first->forward(tokens(bytes) + places->weight, dropout), dropout));
  }

  nn::Embedding tokens = register_module("tokens", nn::Embedding(256, kWidth));
  nn::Embedding places = register_module("places", nn::Embedding(kContext, kWidth));
  std::shared_ptr<Block> first = register_module("first", std::make_shared<Block>());
  std::shared_ptr<Block> second = register_module("second", std::make_shared<Block>());
  nn::Linear head = register_module("head", nn::Linear(kWidth, 256));
};

// A row for each line that isn't empty: its bytes between two line ends, cut or padded to one more than the context.
torch::Tensor ReadLines(const std::string& path) {
  std::ifstream file(path);
  std::vector<int64_t> bytes;
  for (std::string line; std::getline(file, line);) {
    if (line.empty()) continue;
    line = '\n' + line + '\n';
    for (size_t i = 0; i <= kContext; ++i) bytes.push_back(i < line.size() ? static_cast<uint8_t>(line[i]) : kPadding);
  }
  if (bytes.empty()) throw std::invalid_argument(path + " can't be read, or holds no text.");
  return torch::tensor(bytes).view({-1, kContext + 1});
}

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: char_transformer FILE OUT [EPOCHS [DROPOUT]]");
  const torch::Tensor lines = ReadLines(argv[1]);
  const int64_t epochs = argc > 3 ? std::stol(argv[3]) : 5;
  const std::string dropout = argc > 4 ? argv[4] : "0.1";

  torch::manual_seed(0);
  Transformer net;
  // The default eps, 1e-8, magnifies the rounding of a gradient that is almost zero.
  torch::optim::AdamW optimizer(net.parameters(), torch::optim::AdamWOptions(0.003).eps(1e-6));

  lockstep::Run run(net, optimizer,
                    {.replicas = 4, .out = argv[2], .checkpoint_every = 5, .settings = {{"dropout", dropout}}});
  for (lockstep::Step& step : run.Steps(lines.size(0), {.batch_size = 4, .epochs = epochs})) {
    for (const torch::Tensor& rows : step) {
      const torch::Tensor batch = lines.index_select(0, rows);
      const torch::Tensor logits = net.forward(batch.slice(1, 0, -1).clamp_min(0), std::stod(dropout)).flatten(0, 1);
      const torch::Tensor targets = batch.slice(1, 1).flatten();
      const torch::Tensor loss = torch::cross_entropy_loss(logits, targets, {}, at::Reduction::Mean, kPadding);
      run.Backward(loss, targets.ne(kPadding).sum().item<double>());
    }
    run.Log("gradient_norm", nn::utils::clip_grad_norm_(net.parameters(), 1.0));
    optimizer.step();
  }
  run.Finish();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
