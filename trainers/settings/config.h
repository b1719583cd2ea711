#ifndef TRAINERS_SETTINGS_CONFIG_H_
#define TRAINERS_SETTINGS_CONFIG_H_

#include <cstdint>
#include <string>

namespace lockstep::experiments {

// Every setting of a run. A field's name is its TOML key; settings.cc says what each means and may hold.
struct Config {
  std::string name = "run";

  std::string model = "mlp";
  int64_t classes = 0;
  int64_t hidden = 128;
  std::string stem = "imagenet";
  double dropout = 0;
  bool sync_batchnorm = false;
  std::string init;

  std::string dataset = "mnist";
  std::string data_dir;
  int64_t image_size = 0;
  std::string array_layout = "auto";
  bool reshuffle = true;
  bool normalize = false;
  int64_t crop_padding = 0;
  bool flip = false;

  int64_t replicas = 4;
  int64_t batch_size = 32;
  int64_t accumulate = 1;
  int64_t epochs = 10;
  int64_t steps_per_epoch = 0;
  int64_t seed = 0;
  bool eval = true;

  std::string optimizer = "sgd";
  double lr = 0.01;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double clip_norm = 0;
  bool scale_lr = false;
  double warmup_epochs = 0;
  std::string schedule = "constant";
  int64_t decay_every = 30;
  double decay_factor = 0.1;

  std::string strategy = "ddp";
  std::string reduction = "ordered";
  std::string compression = "none";
  double bucket_mb = 25;
  double fusion_threshold_mb = 128;
  double cycle_time_ms = 1;

  std::string comm = "auto";
  int64_t processes = 0;
  int64_t threads = 1;
  std::string device = "auto";
  std::string precision = "fp32";
  bool deterministic = true;
  bool cuda_graph = false;
  std::string interface;
  double timeout = 120;

  int64_t checkpoint_every = 0;
  int64_t keep_checkpoints = 3;

  bool operator==(const Config&) const = default;
};

}  // namespace lockstep::experiments

#endif  // TRAINERS_SETTINGS_CONFIG_H_
