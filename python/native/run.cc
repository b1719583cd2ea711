// lockstep.Run, as calls on a RunState.

#include <algorithm>
#include <array>
#include <stdexcept>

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
  at::Tensor rows;          // Those that Python was last given.
  std::string predictions;  // Likewise.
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
          .suspects = [&run] { return std::string(run.Ask("suspects")->text); }};
}

trainers::Keeper KeeperOf(const PythonRun& run, const std::string& name) {
  return {
      .save = [&run, name] { return std::string(run.Ask("save", name)->text); },
      .load = [&run, name](const std::string& /*text*/) { run.Ask("load", name); },
      .tensors_to_save = [&run, name] { return run.AskForTensors("tensors_to_save", name); },
      .tensors_to_load = [&run, name](const auto& text) { return run.AskForTensors("tensors_to_load", name, text); }};
}

const Entry* AskAboutBatch(const PythonRun& run, const char* request, const at::Tensor& rows) {
  return run.Ask(request, absl::StrCat(rows[0].item<int64_t>()), absl::StrCat(rows.numel()));
}

// One process has all batches anyway.
std::function<bool()> NeedsAllBatches(PythonRun& run) {
  if (run.state->job().size() == 1) return {};
  return [&run] { return run.Ask("needs_all_batches")->number != 0; };
}

}  // namespace

extern "C" {

// `program` has the name, `out`, `quiet` and `sync_batchnorm`; `options` are settings of any run, and `settings` the
// user's own.
const char* lockstep_run_join(const Entry* program, const Entry* options, const Entry* settings, Callback callback,
                              RateCallback rate_callback, PythonRun** joined) {
  return Report([&] {
    auto run = std::make_unique<PythonRun>(callback, rate_callback);
    Config config;
    trainers::SetOptions(config, TextsOf(options));
    config.sync_batchnorm = TextsOf(program).at("sync_batchnorm") == "true" && config.replicas > 1;
    run->state.emplace(config, ProgramOf(*run, TextsOf(program), settings));
    run->state->connect = std::bind_front(&OwnMpi::Connect, &run->mpi);
    *joined = run.release();
    return absl::OkStatus();
  });
}

const char* lockstep_run_start(PythonRun* run) { return Call(run, &internal::RunState::Start); }

// Gives the rank, the size, and where this process's replicas begin and end.
const char* lockstep_run_placement(PythonRun* run, int64_t* numbers) {
  return Call(run, [&](internal::RunState& state) {
    const trainers::ReplicaRange replicas = state.engine().replicas();
    std::ranges::copy(std::array{state.job().rank(), state.job().size(), replicas.begin, replicas.end}, numbers);
    return absl::OkStatus();
  });
}

const char* lockstep_run_keep(PythonRun* run, const char* name) {
  return Call(run, [&](internal::RunState& state) {
    trainers::Keeper keeper = KeeperOf(*run, name);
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

const char* lockstep_run_begin(PythonRun* run, int64_t count, int64_t batch_size, int64_t epochs,
                               int64_t steps_per_epoch, bool reshuffle, const char* data_digest,
                               int64_t* planned_steps) {
  return Call(run, [&](internal::RunState& state) {
    RETURN_IF_ERROR(state.Begin(
        count, {.batch_size = batch_size, .epochs = epochs, .steps_per_epoch = steps_per_epoch, .reshuffle = reshuffle},
        data_digest));
    *planned_steps = state.steps_per_epoch();
    return absl::OkStatus();
  });
}

// Gives the step's index through all epochs, or -1 after the last.
const char* lockstep_run_next_step(PythonRun* run, int64_t* index) {
  return Report([&] {
    internal::RunState& state = *run->state;
    *index = state.NextStep() ? state.position().epoch * state.steps_per_epoch() + state.position().step : -1;
    return absl::OkStatus();
  });
}

const char* lockstep_run_release_signals(PythonRun* run) {
  run->state->ReleaseSignals();
  return nullptr;
}

// The rows last until the next call.
const char* lockstep_run_batch(PythonRun* run, int64_t index, int64_t replica, const int64_t** rows, int64_t* count,
                               uint64_t* seed) {
  return Call(run, [&](internal::RunState& state) {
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
const char* lockstep_run_next_replica(PythonRun* run, int64_t* replica) {
  return Report([&] {
    *replica = run->state->NextReplica() ? run->state->replica() : -1;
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

// Gives each batch's bytes after their number, as a double. They last until the next call.
const char* lockstep_run_predict(PythonRun* run, int64_t count, int64_t batch_size, const char** bytes, int64_t* size) {
  const auto predict = [run](const at::Tensor& rows) {
    return std::string(models::BytesOf(TensorOf(AskAboutBatch(*run, "predict", rows)->tensor)));
  };
  return Call(run, [&](internal::RunState& state) {
    ASSIGN_OR_RETURN(const std::vector<std::string> batches,
                     state.MapBatches(count, batch_size, predict, NeedsAllBatches(*run)));
    trainers::Packer packer;
    for (const std::string& batch : batches) packer.AddText(batch);
    run->predictions = packer.bytes();
    *bytes = run->predictions.data();
    *size = std::ssize(run->predictions);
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
