#include "experiments/run/placement.h"

#include "base/files.h"
#include "base/testing.h"
#include "comm/agent/pinning.h"
#include "experiments/run/request.h"

namespace lockstep::experiments {
namespace {

using comm::Launcher;
using testing::HasSubstr;

Machine Cpus(int cores) { return {.cores = cores, .plugins = {"gloo", "mpi", "shm"}}; }

Machine Gpus(int count, int capability = 70, int driver = 12020) {
  Machine machine{.cores = 32,
                  .survey = {driver, std::vector<trainers::Gpu>(count, {"card", "", capability})},
                  .build = {12090},
                  .plugins = {"gloo", "mpi", "nccl", "shm"}};
  trainers::ParseArchitectures(
      "NVCC architecture flags: -gencode;arch=compute_70,code=sm_70;-gencode;arch=compute_80,code=sm_80;"
      "-gencode;arch=compute_90a,code=sm_90a;-gencode;arch=compute_90,code=compute_90\n",
      machine.build);
  return machine;
}

Launch By(Launcher launcher, int size, bool one_host = false) {
  return {comm::LaunchEnvironment{.launcher = launcher, .size = size, .one_host = one_host}};
}

std::string Chosen(const Config& config, const Machine& machine, const Launch& launch = {}) {
  const absl::StatusOr<Placement> placed = Place(config, machine, launch);
  if (!placed.ok()) return std::string(placed.status().message());
  return absl::StrCat(placed->config.device, " ", placed->config.processes, " ", placed->config.comm);
}

TEST(Placement, NeverHasMoreBusyThreadsThanCoresByDefault) {
  EXPECT_EQ(Chosen({}, Cpus(2)), "cpu 2 shm");
  EXPECT_EQ(Chosen({}, Cpus(64)), "cpu 4 shm");
  EXPECT_EQ(Chosen({.threads = 2}, Cpus(7)), "cpu 3 shm");
  EXPECT_EQ(Chosen({}, Cpus(1)), "cpu 1 shm");
  EXPECT_THAT(Place({}, Cpus(2), {}).value().automatic, testing::UnorderedElementsAre("device", "processes", "comm"));
}

TEST(Placement, TakesAllCoresOnlyIfThatChangesNoBit) {
  const auto threads = [](int64_t named, std::string_view why_unportable) {
    Placement placement = Place({.threads = named}, Cpus(64), {}).value();
    ChooseThreads(16, why_unportable, placement);
    return placement.config.threads;
  };
  EXPECT_EQ(threads(0, ""), 16);
  EXPECT_EQ(threads(0, "the model is TorchScript"), 1);
  EXPECT_EQ(threads(3, ""), 3);
}

TEST(Placement, KeepsToAContainersQuotaOfCores) {
  const std::filesystem::path root = ScratchFolder(), group = root / "sys/fs/cgroup/pod";
  ASSERT_OK(MakeFolders(group / "own"));
  ASSERT_OK(MakeFolders(root / "proc/self"));
  ASSERT_OK(WriteFileAtomically(root / "proc/self/cgroup", "0::/pod/own\n"));
  ASSERT_OK(WriteFileAtomically(group / "own/cpu.max", "max 100000\n"));
  EXPECT_EQ(comm::AllowedCores(root), comm::AllowedCores(root / "absent"));
  ASSERT_OK(WriteFileAtomically(group / "cpu.max", "150000 100000\n"));
  EXPECT_EQ(comm::AllowedCores(root), 1);
}

TEST(Placement, WarnsThatBf16IsSlowOnlyWhereItIsEmulated) {
  Machine machine = Cpus(2);
  EXPECT_THAT(Place({.precision = "bf16"}, machine, {})->warnings, testing::ElementsAre(HasSubstr("will be slow")));
  EXPECT_THAT(Place({}, machine, {})->warnings, testing::IsEmpty());
  EXPECT_THAT(Place({.precision = "bf16"}, Gpus(1, 80), {})->warnings, testing::IsEmpty());
  machine.cpu_has_bf16 = true;
  EXPECT_THAT(Place({.precision = "bf16"}, machine, {})->warnings, testing::IsEmpty());
}

TEST(Placement, FollowsLaunchersAndNeverReplacesWhatWasNamed) {
  EXPECT_EQ(Chosen({}, Cpus(2), By(Launcher::kTorchrun, 3)), "cpu 3 gloo");
  EXPECT_EQ(Chosen({}, Cpus(2), By(Launcher::kMpirun, 4)), "cpu 4 mpi");
  EXPECT_EQ(Chosen({}, Cpus(2), By(Launcher::kLockstep, 2, /*one_host=*/true)), "cpu 2 shm");
  EXPECT_EQ(Chosen({}, Cpus(2), By(Launcher::kTorchrun, 2, /*one_host=*/true)), "cpu 2 shm");
  EXPECT_EQ(Chosen({}, Cpus(8), {.nodes = 2}), "cpu 4 gloo");
  EXPECT_EQ(Chosen({.comm = "gloo", .processes = 3}, Cpus(2)), "cpu 3 gloo");
  EXPECT_THAT(Chosen({.processes = 2}, Cpus(2), By(Launcher::kTorchrun, 3)),
              HasSubstr("processes is 2, but torchrun started 3"));
  EXPECT_THAT(Chosen({}, Cpus(2), By(Launcher::kSrun, 5)), HasSubstr("more than the experiment's 4 replicas"));
  EXPECT_THAT(Chosen({.processes = 3}, Cpus(2), {.nodes = 2}), HasSubstr("split evenly"));
  EXPECT_THAT(Chosen({.sync_batchnorm = true}, Cpus(2), By(Launcher::kTorchrun, 2)),
              HasSubstr("one replica a process"));
}

TEST(Placement, TakesAGpuForEachProcess) {
  EXPECT_EQ(Chosen({}, Gpus(4)), "cuda 4 nccl");
  EXPECT_EQ(Chosen({}, Gpus(8, 86)), "cuda 4 nccl");
  EXPECT_EQ(Chosen({}, Gpus(1, 90)), "cuda 1 nccl");
  EXPECT_EQ(Chosen({}, Gpus(1), By(Launcher::kSrun, 4)), "cuda 4 nccl");
  EXPECT_EQ(Chosen({.sync_batchnorm = true}, Gpus(1)), "cuda 4 shm");
  EXPECT_EQ(trainers::GpuOfRank(3, 1), 0);
  EXPECT_EQ(trainers::GpuOfRank(3, 4), 3);
  EXPECT_OK(trainers::CheckDistinct({"a", "b"}));
  EXPECT_THAT(trainers::CheckDistinct({"a", "b", "a"}), FailsWith("ranks 0 and 2 share one GPU"));
}

TEST(Placement, RefusesWhatTheHardwareCannotDo) {
  Machine cpu_build = Gpus(4);
  cpu_build.build = {};
  EXPECT_THAT(Chosen({}, cpu_build), HasSubstr("--config=cuda"));
  EXPECT_EQ(Chosen({.device = "cpu"}, cpu_build), "cpu 4 shm");
  EXPECT_THAT(Chosen({.precision = "bf16"}, Gpus(1)), HasSubstr("has no bf16"));
  EXPECT_EQ(Chosen({.precision = "bf16"}, Gpus(1, 80)), "cuda 1 nccl");
  EXPECT_THAT(Chosen({}, Gpus(1, 61)), HasSubstr("no code for the card (sm_61), only for sm_70, sm_80, sm_90"));
  EXPECT_THAT(Chosen({}, Gpus(1, 120)), HasSubstr("no code"));
  EXPECT_EQ(Chosen({}, Gpus(1, 120, 13000)), "cuda 1 nccl");
  EXPECT_THAT(Chosen({}, Gpus(1, 70, 11080)), HasSubstr("driver is too old: it runs CUDA up to 11.8"));
  EXPECT_THAT(Chosen({.device = "cuda"}, Cpus(2)), HasSubstr("no NVIDIA driver"));
  EXPECT_THAT(Chosen({.comm = "nccl"}, Cpus(2)), HasSubstr("--comm=gloo"));
  EXPECT_THAT(Chosen({.precision = "tf32"}, Cpus(2)), HasSubstr("--precision=fp32"));
}

TEST(Resume, KeepsTheRunsFlagsAndNoticesAnEditedFile) {
  Request request{.file = ScratchFolder() / "a.toml", .flags = {{"lr", "0.5"}, {"epochs", "2"}}};
  ASSERT_OK(WriteFileAtomically(request.file, "lr = 0.1\nepochs = 9\nseed = 1"));
  ASSERT_OK_AND_ASSIGN(const Placement placed, Place(NewConfig(request).value(), Cpus(2), {}));
  const RunRecord run{.config = placed.config,
                      .summary = {.automatic = placed.automatic, .overridden = Overridden(placed.config, request)}};

  request.flags = {{"strategy", "horovod"}};
  ASSERT_OK_AND_ASSIGN(const Config resumed, ResumedConfig(run, request, false));
  EXPECT_EQ(std::tuple(resumed.lr, resumed.epochs, resumed.processes, resumed.comm, resumed.strategy),
            std::tuple(0.5, 2, 0, "auto", "horovod"));

  // Other nodes know only the file and the flags, so across nodes those decide the plugin.
  EXPECT_EQ(ResumedConfig({.config = {.comm = "gloo"}}, {}, true).value().comm, "auto");
  const Request with_mpi{.file = ScratchFolder() / "b.toml"};
  ASSERT_OK(WriteFileAtomically(with_mpi.file, "comm = 'mpi'"));
  EXPECT_EQ(ResumedConfig({.config = {.comm = "mpi"}}, with_mpi, true).value().comm, "mpi");

  ASSERT_OK(WriteFileAtomically(request.file, "lr = 0.1\nepochs = 9\nseed = 2"));
  EXPECT_THAT(ResumedConfig(run, request, false), FailsWith("can't resume with seed = 2: the run has 1"));
  const Request more_threads{.flags = {{"threads", "2"}}};
  EXPECT_THAT(ResumedConfig(run, more_threads, false), FailsWith("threads = 2"));
  EXPECT_EQ(ResumedConfig({.summary = {.portable = true}}, more_threads, false).value().threads, 2);
  EXPECT_THAT(ResumedConfig({.config = {.schedule = "cosine"}}, {.flags = {{"epochs", "20"}}}, false),
              FailsWith("cosine schedule"));
}

}  // namespace
}  // namespace lockstep::experiments
