// lockstep.Run, as calls on a RunState.

#include <ATen/ops/cat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

#include "base/packing.h"
#include "base/status.h"
#include "python/native/bridge.h"
#include "python/native/own_mpi.h"
#include "trainers/api/run_state.h"

namespace lockstep::python {
namespace {

// Calls the Python method `request`. Its answer lasts until the next call, and is named "" if the method raised.
using Callback = void (*)(const char* request, const char* name, const char* text, const Entry** answer);

// Gives the optimizer's learning rate, once in each pass. The answer is as above.
using RateCallback = void (*)(const Entry** answer);

// Gives a replica's tensor for lockstep_run_gather. The answer is as above.
using GatherCallback = void (*)(int64_t replica, uint64_t seed, const Entry** answer);

struct PythonRun {
  const Entry* Ask(const char* request, const std::string& name = "", const std::string& text = "") const {
    const Entry* answer = nullptr;
    callback(request, name.c_str(), text.c_str(), &answer);
    return Checked(answer);
  }

  const Entry* AskForRate() const {
    const Entry* answer = nullptr;
    rate_callback(&answer);
    return Checked(answer);
  }

  static const Entry* Checked(const Entry* answer) {
    if (answer == nullptr) throw std::runtime_error("the program was interrupted.");
    if (answer->name != nullptr && *answer->name == '\0') throw std::runtime_error(answer->text);
    return answer;
  }

  std::vector<models::NamedTensor> AskForTensors(const char* request, const std::string& name = "",
                                                 const std::string& text = "") const {
    std::vector<models::NamedTensor> tensors;
    for (const Entry& entry : Listed(Ask(request, name, text))) tensors.push_back({entry.name, TensorOf(entry.tensor)});
    return tensors;
  }

  Callback callback;
  RateCallback rate_callback;
  OwnMpi mpi;
  std::optional<internal::RunState> state;
  at::Tensor rows;    // Those that Python was last given.
  std::string texts;  // Likewise.
};

const char* Call(PythonRun* run, absl::FunctionRef<absl::Status(internal::RunState&)> body) {
  return Report([&] {
    run->state->Call([&] { return body(*run->state); });
    return absl::OkStatus();
  });
}

trainers::LazyNumber NumberOf(const Entry& entry) { return {entry.number, TensorOf(entry.tensor)}; }

internal::Program ProgramOf(const PythonRun& run, const trainers::Facts& texts, const Entry* settings) {
  return {.name = texts.at("name"),
          .out = texts.at("out"),
          .quiet = texts.at("quiet") == "true",
          .shard = texts.at("shard"),
          .fills_module_late = texts.at("fills_module_late") == "true",
          .settings = TextsOf(settings),
          .place =
              [&run](at::Device device) {
                run.Ask("place", device.str());
                return models::Model{.parameters = run.AskForTensors("parameters"),
                                     .buffers = run.AskForTensors("buffers")};
              },
          .learning_rate = [&run] { return NumberOf(*run.AskForRate()); },
          .weights = [&run] { return run.AskForTensors("weights"); },
          .describe = [&run] { return TextsOf(run.Ask("description")); },
          .suspects = [&run] { return std::string(run.Ask("suspects")->text); },
          .before_saving = [&run] { run.Ask("before_saving"); }};
}

trainers::Keeper KeeperOf(const PythonRun& run, const std::string& name) {
  return {
      .save = [&run, name] { return std::string(run.Ask("save", name)->text); },
      .load = [&run, name](const std::string& /*text*/) { run.Ask("load", name); },
      .tensors_to_save = [&run, name] { return run.AskForTensors("tensors_to_save", name); },
      .tensors_to_load = [&run, name](const auto& text) { return run.AskForTensors("tensors_to_load", name, text); },
      .clear = [&run, name] { run.Ask("clear", name); }};
}

const Entry* AskAboutBatch(const PythonRun& run, const char* request, const at::Tensor& rows) {
  return run.Ask(request, absl::StrCat(rows[0].item<int64_t>()), absl::StrCat(rows.numel()));
}

void Give(PythonRun& run, const std::vector<std::string>& texts, const char** bytes, int64_t* size) {
  Packer packer;
  for (const std::string& text : texts) packer.AddText(text);
  run.texts = std::move(packer).bytes();
  *bytes = run.texts.data();
  *size = std::ssize(run.texts);
}

// One process has all batches anyway.
std::function<bool()> NeedsAllBatches(PythonRun& run) {
  if (run.state->job().size() == 1) return {};
  return [&run] { return run.Ask("needs_all_batches")->number != 0; };
}

}  // namespace

extern "C" {

// `program` has the first fields of Program, `sync_batchnorm` and perhaps a `gpu`; `options` are settings of any run,
// and `settings` the user's own. `variables`, unless empty, stand for those of a launcher.
const char* lockstep_run_join(const Entry* program, const Entry* options, const Entry* settings, const Entry* variables,
                              Callback callback, RateCallback rate_callback, PythonRun** joined) {
  return Report([&] {
    auto run = std::make_unique<PythonRun>(callback, rate_callback);
    const trainers::Facts about = TextsOf(program);
    Config config;
    trainers::SetOptions(config, TextsOf(options));
    config.sync_batchnorm = about.at("sync_batchnorm") == "true" && config.replicas > 1;
    ASSIGN_OR_RETURN(const std::optional<comm::LaunchEnvironment> place, comm::DetectLauncher(TextsOf(variables)));
    run->state.emplace(config, ProgramOf(*run, about, settings), place);
    if (about.contains("gpu")) run->state->gpu = std::stoi(about.at("gpu"));
    run->state->connect = std::bind_front(&OwnMpi::Connect, &run->mpi);
    *joined = run.release();
    return absl::OkStatus();
  });
}

int lockstep_default_batch_size() { return defaults::kBatchSize; }

const char* lockstep_run_start(PythonRun* run) { return Call(run, &internal::RunState::Start); }

// Gives the rank, the size, and this process's replicas as the arguments of a range.
const char* lockstep_run_placement(PythonRun* run, int64_t* numbers) {
  return Call(run, [&](internal::RunState& state) {
    const trainers::Replicas replicas = state.engine().replicas();
    std::ranges::copy(
        std::array{state.job().rank(), state.job().size(), replicas.first, replicas.back() + 1, replicas.stride},
        numbers);
    return absl::OkStatus();
  });
}

const char* lockstep_run_keep(PythonRun* run, const char* name, bool is_sharded) {
  return Call(run, [&](internal::RunState& state) {
    trainers::Keeper keeper = KeeperOf(*run, name);
    keeper.is_sharded = is_sharded;
    // What Lockstep has found may differ between the ranks.
    if (*name == '.') return state.Keep(name, std::move(keeper));
    keeper.start = [run, name = std::string(name)]() -> absl::StatusOr<trainers::Facts> {
      trainers::Facts facts = TextsOf(run->Ask("describe", name));
      RETURN_IF_ERROR(trainers::Broadcast({{name, KeeperOf(*run, name)}}, run->state->job()));
      return facts;
    };
    return state.Keep(name, std::move(keeper));
  });
}

// Waits until all ranks are about to make `call`. Unlike the rest, it may run on another thread.
const char* lockstep_run_meet(PythonRun* run, const char* call) {
  return Call(run, [&](internal::RunState& state) {
    return state.Persist([&] { return state.job().RequireSame({{"the next call", call}}); });
  });
}

// Ends a wait in lockstep_run_meet.
const char* lockstep_run_interrupt(PythonRun* run, const char* why) {
  run->state->job().Fail(absl::AbortedError(why)).IgnoreError();
  return nullptr;
}

// `numbers` has the `count`, the `order` and any fields of StepOptions. `restored` is null, or has those of Progress.
const char* lockstep_run_begin(PythonRun* run, const Entry* numbers, const char* data_digest, const Entry* restored,
                               int64_t* planned_steps) {
  return Call(run, [&](internal::RunState& state) {
    const auto reader = [](const Entry* entries) {
      return [entries]<typename Field>(std::string_view key, Field& field) {
        for (const Entry& entry : Listed(entries)) {
          if (entry.name == key) field = static_cast<Field>(std::clamp(entry.number, -9e18, 9e18));
        }
      };
    };
    const auto read = reader(numbers);
    internal::Data data{.digest = data_digest};
    int order = 0;
    StepOptions options;
    read("count", data.count), read("order", order), read("batch_size", options.batch_size);
    read("epochs", options.epochs), read("max_steps", options.max_steps);
    read("steps_per_epoch", options.steps_per_epoch), read("reshuffle", options.reshuffle);
    data.order = static_cast<internal::Data::Order>(order);
    if (restored != nullptr) ForEachFieldOfProgress(data.restored.emplace(), reader(restored));
    RETURN_IF_ERROR(state.Begin(data, options));
    *planned_steps = state.steps_per_epoch();
    return absl::OkStatus();
  });
}

// Gives the step's index through all epochs, or -1 after the last, its epoch, and its index in that.
const char* lockstep_run_next_step(PythonRun* run, int64_t* numbers) {
  return Report([&] {
    const bool more = run->state->NextStep();
    const trainers::Position position = run->state->position();
    std::ranges::copy(std::array{more ? position.index : -1, position.epoch, position.step}, numbers);
    return absl::OkStatus();
  });
}

const char* lockstep_run_describe_step(PythonRun* run, int64_t samples, bool ends_epoch) {
  run->state->loop().CountSamples(samples);
  if (ends_epoch) run->state->loop().EndEpochHere();
  return nullptr;
}

const char* lockstep_run_exclude(PythonRun* run, double seconds) {
  run->state->loop().Exclude(std::chrono::steady_clock::now() - std::chrono::nanoseconds(std::llround(seconds * 1e9)));
  return nullptr;
}

const char* lockstep_run_settle(PythonRun* run, const Entry** progress) {
  return Call(run, [&](internal::RunState& state) {
    RETURN_IF_ERROR(state.Settle());
    std::map<std::string, double> fields;
    ForEachFieldOfProgress(state.loop().progress(), [&](const char* key, double value) { fields[key] = value; });
    *progress = EntriesOf(fields);
    return absl::OkStatus();
  });
}

// Gives all ranks' bytes, packed. They last until the next call. A callback may call this.
const char* lockstep_run_all_gather(PythonRun* run, const char* own, int64_t own_size, const char** bytes,
                                    int64_t* size) {
  return Report([&] {
    ASSIGN_OR_RETURN(const std::vector<std::string> all, run->state->job().AllGather(std::string(own, own_size)));
    Give(*run, all, bytes, size);
    return absl::OkStatus();
  });
}

// Gives `all` the rows of all replicas, and `counts` the number of each one's.
const char* lockstep_run_gather(PythonRun* run, GatherCallback callback, c10::TensorImpl* all, int64_t* counts) {
  const auto work = [callback](int replica, uint64_t seed) {
    const Entry* answer = nullptr;
    callback(replica, seed, &answer);
    return TensorOf(PythonRun::Checked(answer)->tensor);
  };
  return Call(run, [&](internal::RunState& state) {
    ASSIGN_OR_RETURN(const std::vector<at::Tensor> parts, state.Gather(work));
    TensorOf(all).set_data(at::cat(parts));
    std::ranges::transform(parts, counts, [](const at::Tensor& part) { return part.size(0); });
    return absl::OkStatus();
  });
}

const char* lockstep_replicas_of_rank(int rank, int size, int replicas, bool in_turn, int64_t* range) {
  const trainers::Replicas own = trainers::DealReplicas(rank, size, replicas, in_turn);
  std::ranges::copy(std::array{own.first, own.back() + 1, own.stride}, range);
  return nullptr;
}

// A callback may call the next two.

const char* lockstep_run_owns(PythonRun* run, c10::TensorImpl* parameter, bool* owns) {
  *owns = run->state->engine().Owns(TensorOf(parameter));
  return nullptr;
}

const char* lockstep_run_serve_shards(PythonRun* run) {
  return Report([&] { return run->state->engine().Settle(); });
}

const char* lockstep_run_begin_update(PythonRun* run, c10::TensorImpl** parameters, int64_t count) {
  return Call(run, [&](internal::RunState& state) {
    std::vector<at::Tensor> tensors(count);
    std::transform(parameters, parameters + count, tensors.begin(), TensorOf);
    return state.BeginUpdate(std::move(tensors));
  });
}

const char* lockstep_run_end_update(PythonRun* run) {
  return Call(run, [](internal::RunState& state) { return state.engine().EndUpdate(); });
}

const char* lockstep_run_release_signals(PythonRun* run) {
  run->state->ReleaseSignals();
  return nullptr;
}

// The rows last until the next call. A callback may call this.
const char* lockstep_run_batch(PythonRun* run, int64_t index, int64_t replica, const int64_t** rows, int64_t* count,
                               uint64_t* seed) {
  return Report([&] {
    internal::RunState& state = *run->state;
    const trainers::Position position{index / state.steps_per_epoch(), index % state.steps_per_epoch()};
    run->rows = state.RowsOf(position, replica);
    *rows = run->rows.const_data_ptr<int64_t>();
    *count = run->rows.numel();
    *seed = state.DataSeedOf(position, replica);
    return absl::OkStatus();
  });
}

const char* lockstep_run_begin_pass(PythonRun* run, bool repeats) {
  return Call(run, [&](internal::RunState& state) { return state.BeginPass(repeats); });
}

// Fills `all` with every rank's `value`. Autograd may call it during lockstep_run_backward, on any thread.
const char* lockstep_run_stack(PythonRun* run, c10::TensorImpl* value, c10::TensorImpl* all) {
  return Report([&] {
    ASSIGN_OR_RETURN(const at::Tensor stacked,
                     run->state->group().collectives().Stack(TensorOf(value), "BatchNorm's statistics"));
    TensorOf(all).copy_(stacked);
    return absl::OkStatus();
  });
}

// Gives its number among all, or -1 after the last.
const char* lockstep_run_next_replica(PythonRun* run, int64_t* replica, bool* counts) {
  return Report([&] {
    *replica = run->state->NextReplica() ? run->state->replica() : -1;
    *counts = run->state->turn_counts();
    return absl::OkStatus();
  });
}

const char* lockstep_run_reseed_replica(PythonRun* run) {
  return Call(run, [](internal::RunState& state) { return state.ReseedReplica(), absl::OkStatus(); });
}

// `weight` may be null.
const char* lockstep_run_backward(PythonRun* run, c10::TensorImpl* loss, const Entry* weight, bool last_batch) {
  return Call(run, [&](internal::RunState& state) {
    return state.Backward(TensorOf(loss), weight != nullptr ? std::optional(NumberOf(*weight)) : std::nullopt,
                          last_batch);
  });
}

const char* lockstep_run_step_loss(PythonRun* run, double* loss) {
  return Call(run, [&](internal::RunState& state) {
    ASSIGN_OR_RETURN(*loss, state.StepLoss());
    return absl::OkStatus();
  });
}

const char* lockstep_run_log(PythonRun* run, const Entry* figure) {
  return Call(run, [&](internal::RunState& state) { return state.Log(figure->name, NumberOf(*figure)); });
}

const char* lockstep_run_disclaim(PythonRun* run, const char* why) {
  return Call(run, [&](internal::RunState& state) { return state.Disclaim(why), absl::OkStatus(); });
}

const char* lockstep_run_evaluate(PythonRun* run, int64_t count, int64_t batch_size, const Entry** means) {
  const auto test = [run](const at::Tensor& rows) {
    Figures figures;
    for (const Entry& entry : Listed(AskAboutBatch(*run, "test", rows))) figures[entry.name] = entry.number;
    return figures;
  };
  return Call(run, [&](internal::RunState& state) {
    ASSIGN_OR_RETURN(const Figures figures, state.Evaluate(count, batch_size, test, NeedsAllBatches(*run)));
    *means = EntriesOf(figures);
    return absl::OkStatus();
  });
}

// Gives each batch's bytes, packed. They last until the next call.
const char* lockstep_run_predict(PythonRun* run, int64_t count, int64_t batch_size, const char** bytes, int64_t* size) {
  const auto predict = [run](const at::Tensor& rows) {
    return std::string(models::BytesOf(TensorOf(AskAboutBatch(*run, "predict", rows)->tensor)));
  };
  return Call(run, [&](internal::RunState& state) {
    ASSIGN_OR_RETURN(const std::vector<std::string> batches,
                     state.MapBatches(count, batch_size, predict, NeedsAllBatches(*run)));
    Give(*run, batches, bytes, size);
    return absl::OkStatus();
  });
}

const char* lockstep_run_finish(PythonRun* run) {
  return Report([&] { return run->state->Finish(), absl::OkStatus(); });
}

// As the destructor of lockstep::Run. With `failure`, which may be null, it fails the job first.
const char* lockstep_run_destroy(PythonRun* run, const char* failure) {
  if (failure != nullptr) Call(run, [&](internal::RunState&) { return absl::AbortedError(failure); });
  delete run;
  return nullptr;
}

}  // extern "C"
}  // namespace lockstep::python
