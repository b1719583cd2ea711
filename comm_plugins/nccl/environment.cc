#include "comm_plugins/nccl/environment.h"

#include <cuda_runtime_api.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comm_plugins/nccl/channel.h"

namespace lockstep::plugin::nccl {
namespace {

std::string Variable(const std::string& name) {
  const char* const value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

// The value that NCCL will take. It reads these files in this order, and the first to name a setting wins.
std::optional<std::string> Setting(const std::string& name) {
  if (const char* value = std::getenv(name.c_str())) return value;
  std::string own_file = Variable("NCCL_CONF_FILE");
  if (const passwd* user = getpwuid(getuid()); own_file.empty() && user != nullptr)
    own_file = std::string(user->pw_dir) + "/.nccl.conf";
  for (const std::string& path : {own_file, std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(name + "=")) return line.substr(name.size() + 1);
    }
  }
  return std::nullopt;
}

void SetDefault(const std::string& name, const std::string& value) {
  if (!Setting(name)) setenv(name.c_str(), value.c_str(), /*overwrite=*/0);
}

}  // namespace

void SetDefaults(const LockstepConfig& config) {
  // Without the "=", the name would match as a prefix. An address or a family of them chooses the interface too.
  if (*config.interface_name != '\0' && !Setting("NCCL_COMM_ID") && !Setting("NCCL_SOCKET_FAMILY"))
    SetDefault("NCCL_SOCKET_IFNAME", std::string("=") + config.interface_name);
  // Otherwise the first collective of each kind and size waits for its peers before it even starts.
  SetDefault("NCCL_RUNTIME_CONNECT", "0");
}

// Two processes of a host that name their GPUs alike, and get different ones, are in different control groups.
// CUDA_VISIBLE_DEVICES alone hides nothing from NCCL.
Status CheckGpusAreReachable(const LockstepConfig& config, const Store& store) {
  std::array<char, 256> host = {}, bus = {};
  gethostname(host.data(), host.size() - 1);
  RETURN_IF_CUDA_ERROR(cudaDeviceGetPCIBusId, bus.data(), bus.size() - 1, config.cuda_device);
  const bool by_network = Setting("NCCL_P2P_DISABLE") == "1" && Setting("NCCL_SHM_DISABLE") == "1";
  const std::string naming = std::string(host.data()) + " " + Variable("NCCL_HOSTID") + " " +
                             Variable("CUDA_VISIBLE_DEVICES") + " " + std::to_string(config.cuda_device) +
                             (by_network ? " " + std::to_string(config.rank) : "");
  PLUGIN_RETURN_IF_ERROR(store.Set("gpu_" + std::to_string(config.rank), naming + "\n" + bus.data()));

  std::map<std::string, std::pair<int, std::string>> first_by_naming;
  for (int rank = 0; rank < config.size; ++rank) {
    std::vector<char> bytes;
    PLUGIN_RETURN_IF_ERROR(store.Get("gpu_" + std::to_string(rank), bytes));
    const std::string gpu(bytes.begin(), bytes.end());
    const auto& [first_rank, first_gpu] =
        first_by_naming.try_emplace(gpu.substr(0, gpu.rfind('\n')), rank, gpu).first->second;
    if (first_gpu == gpu) continue;
    return {LOCKSTEP_UNSUPPORTED,
            "ranks " + std::to_string(first_rank) + " and " + std::to_string(rank) +
                " share a host but can't see each other's GPU, as under `srun --gpus-per-task=1`, and NCCL needs to."
                "\nUse `srun --gpus-per-node=N --ntasks-per-node=N`, or --comm=gloo."};
  }
  return {};
}

}  // namespace lockstep::plugin::nccl
