#include "trainers/api/program.h"

#include <ATen/CPUGeneratorImpl.h>

#include "absl/strings/str_join.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "trainers/api/program_folder.h"
#include "trainers/device/setup.h"
#include "trainers/settings/settings.h"

namespace lockstep::internal {
namespace {

// LibTorch starts from a random seed of 64 bits, and people choose shorter ones.
const uint64_t kSeedAtLoad = at::detail::getDefaultCPUGenerator().current_seed();

std::string ShapesDigest(const models::Model& model) {
  std::string shapes;
  for (const auto& [name, tensor] : model.State())
    absl::StrAppend(&shapes, name, " ", c10::toString(tensor.scalar_type()), " ", absl::StrJoin(tensor.sizes(), "x"),
                    "\n");
  return absl::StrCat(Counted(model.State().size(), "tensor"), " (", Sha256Of(shapes).substr(0, 8), ")");
}

absl::Status DescribeSettings(const Program& program, int64_t count, const trainers::KeptState& kept,
                              const trainers::Client& client, trainers::Summary& summary) {
  std::vector<std::string> kept_names;
  for (const auto& [name, keeper] : kept) {
    if (!name.starts_with('.')) kept_names.push_back(name);
  }
  trainers::Facts& settings = summary.settings;
  settings = {{"samples", absl::StrCat(count)},
              {"module", ShapesDigest(client.model())},
              {"kept", absl::StrJoin(kept_names, ", ")}};
  for (const auto& [name, keeper] : kept) {
    if (!keeper.start) continue;
    ASSIGN_OR_RETURN(trainers::Facts facts, keeper.start());
    settings.merge(facts);
  }
  for (const auto& [key, text] : program.settings) {
    if (SettingOfAnyRun(key) != nullptr ||
        !settings.emplace(trainers::StorableName(key), trainers::StorableName(text)).second)
      return Invalid("the run records '", key, "' itself.\nGive yours another name in the option `settings`.");
  }
  for (const auto& [key, text] : program.describe())
    summary.description[trainers::StorableName(key)] = trainers::StorableName(text);
  for (const auto& [name, tensor] : client.model().State())
    summary.description[trainers::kDescribedTensor + trainers::StorableName(name)] =
        absl::StrCat(c10::toString(tensor.scalar_type()), " [", absl::StrJoin(tensor.sizes(), ", "), "]");
  trainers::Facts facts = trainers::SharedFacts(client.config());
  for (const auto& [key, text] : settings) facts[key] = text;
  for (const Setting& setting : Settings()) {
    if (setting.scope == Scope::kAnyRun) settings[setting.key] = setting.Text(client.config());
  }
  return client.job().RequireSame(facts);
}

absl::Status RequireSameData(const trainers::Summary& summary, comm::Job& job) {
  // Unlike devices may round a transform differently.
  absl::Status same = job.RequireSame({{"a checksum of the data", summary.replayable ? summary.data_digest : ""}});
  if (same.ok() || absl::IsUnavailable(same)) return same;
  return Reworded(same, absl::StrCat(same.message(),
                                     "\nGive every rank the whole data set, and seed whatever splits or shuffles it."));
}

}  // namespace

absl::Status Describe(const Program& program, const Data& data, const trainers::KeptState& kept,
                      trainers::Client& client, trainers::Summary& summary) {
  RETURN_IF_ERROR(DescribeSettings(program, data.count, kept, client, summary));
  ASSIGN_OR_RETURN(const std::string note, client.group().Describe(client.config(), summary));
  if (client.group().first() && !note.empty()) PrintNote(note);
  summary.environment["float32"] = trainers::Float32Precisions(client.device());
  RETURN_IF_ERROR(client.job().RequireSame({{"the precision of float32", summary.environment["float32"]}}));
  summary.data_digest = data.digest;
  return RequireSameData(summary, client.job());
}

bool HasDrawnUnseeded() {
  const at::Generator& generator = at::detail::getDefaultCPUGenerator();
  return kSeedAtLoad > UINT32_MAX && generator.current_seed() == kSeedAtLoad &&
         !generator.get_state().equal(at::detail::createCPUGenerator(kSeedAtLoad).get_state());
}

}  // namespace lockstep::internal
