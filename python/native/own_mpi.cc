#include "python/native/own_mpi.h"

#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "base/packing.h"
#include "base/status.h"

namespace lockstep::python {

absl::Status OwnMpi::Connect(trainers::Group& group) {
  comm::Job& job = group.job();
  const comm::Variables before = comm::ProcessVariables();
  const bool has_runtime = before.contains("PMIX_RANK") || before.contains("PMI_RANK");
  if (group.plugin().launcher.empty() || has_runtime || job.local_size() < job.size()) return group.Connect();

  Packer all;
  RETURN_IF_ERROR(job.RequireSame({{"the plugin", group.plugin().name}}));
  RETURN_IF_ERROR(group.OnFirst([&] {
    ASSIGN_OR_RETURN(session_, comm::MpiSession::Start({.mpirun = group.plugin().launcher, .processes = job.size()}));
    for (int rank = 0; rank < job.size(); ++rank) {
      for (const auto& [name, value] : session_->variables(rank)) all.Add(rank).AddText(name).AddText(value);
    }
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(const std::string told, job.Broadcast(all.bytes()));
  // MPI reads them as it starts. Left in place, they would make this process's children look like ranks.
  std::vector<std::string> added;
  const absl::Cleanup remove = [&added] {
    for (const std::string& name : added) unsetenv(name.c_str());
  };
  for (Unpacker in(told); !in.empty();) {
    const int rank = in.Take();
    const std::string name(in.TakeText()), value(in.TakeText());
    if (rank == job.rank() && !before.contains(name)) setenv(added.emplace_back(name).c_str(), value.c_str(), 1);
  }
  return group.Connect();
}

}  // namespace lockstep::python
