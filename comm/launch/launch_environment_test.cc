#include "comm/launch/launch_environment.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/testing.h"

namespace lockstep::comm {
namespace {

// Task 5 of `srun --nodes=2 --ntasks-per-node=4`, in the forms that srun's manual gives.
constexpr char kSrun[] =
    "SLURM_JOB_ID=48213 SLURM_STEP_ID=0 SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_NODEID=1 SLURM_NTASKS=8 "
    "SLURM_STEP_NUM_TASKS=8 SLURM_STEP_NUM_NODES=2 SLURM_STEP_TASKS_PER_NODE=4(x2) SLURM_STEP_NODELIST=gpu[007,012] ";
constexpr char kBatchShell[] = "SLURM_JOB_ID=48213 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NTASKS=8 WORLD_SIZE=8 ";
constexpr char kMpirun[] =
    "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=3 "
    "PMIX_NAMESPACE=prterun-a-155@1 ";
constexpr char kTorchrun[] =
    "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 GROUP_RANK=1 MASTER_ADDR=a MASTER_PORT=29400 "
    "TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=True TORCHELASTIC_RESTART_COUNT=1 ";

// Of two settings of one name, the first counts.
absl::StatusOr<std::optional<LaunchEnvironment>> Detect(std::string_view settings) {
  Variables variables;
  for (const std::string_view setting : absl::StrSplit(settings, ' ', absl::SkipEmpty())) {
    variables.insert(std::pair<std::string, std::string>(absl::StrSplit(setting, '=')));
  }
  return DetectLauncher(variables);
}

std::string Summary(const std::optional<LaunchEnvironment>& found) {
  if (!found) return "none";
  return absl::StrCat(NameOf(found->launcher), " ", found->rank, "/", found->size, " local ", *found->local_rank,
                      " at ",
                      found->one_host ? "this host" : absl::StrCat(found->master_addr, ":", found->master_port));
}

std::string Summary(const std::string& settings) { return Summary(Detect(settings).value()); }

TEST(DetectLauncher, ReadsEachLauncher) {
  EXPECT_EQ(Summary(kSrun), "srun 5/8 local 1 at gpu007:21881");
  EXPECT_EQ(Summary(absl::StrCat(kSrun, "MASTER_ADDR=ib7 MASTER_PORT=1234")), "srun 5/8 local 1 at ib7:1234");
  EXPECT_EQ(Summary(absl::StrCat("SLURM_STEP_ID=1 ", kSrun)), "srun 5/8 local 1 at gpu007:21882");
  EXPECT_EQ(Summary(absl::StrCat("SLURM_STEP_NUM_NODES=1 ", kSrun)), "srun 5/8 local 1 at this host");
  EXPECT_EQ(Summary(kMpirun), "mpirun 2/3 local 2 at this host");
  EXPECT_EQ(Summary(kTorchrun), "torchrun 3/4 local 1 at a:29400");
  EXPECT_TRUE(Detect(kTorchrun).value()->agent_store);
}

TEST(DetectLauncher, SlurmShellsAreNoLaunchers) {
  EXPECT_EQ(Summary(kBatchShell), "none");
  EXPECT_EQ(Summary(absl::StrCat("SLURM_STEP_NUM_TASKS=1 ", kSrun)), "none");
}

TEST(DetectLauncher, AStepInsideASallocShellIsALauncher) {
  EXPECT_EQ(Summary(absl::StrCat("SLURM_PTY_PORT=4000 ", kSrun)), Summary(kSrun));
}

TEST(DetectLauncher, CountsKubeflowsPods) {
  constexpr char kPod[] = "PET_NNODES=2 PET_NPROC_PER_NODE=4 PET_NODE_RANK=1 PET_MASTER_ADDR=m PET_MASTER_PORT=23456 ";
  EXPECT_EQ(Summary(kPod), "torchrun 1/2 local 0 at m:23456");
  EXPECT_EQ(Summary(absl::StrCat(kPod, "RANK=1 WORLD_SIZE=8")), Summary(kPod));
  EXPECT_EQ(Summary(absl::StrCat(kPod, kTorchrun)), Summary(kTorchrun));
  EXPECT_EQ(Summary("PET_NNODES=1 PET_NPROC_PER_NODE=4 RANK=0 WORLD_SIZE=4"), "none");
  EXPECT_THAT(Detect("PET_NNODES=1:4"), FailsWith("torchrun --no-python"));
}

TEST(DetectLauncher, TheInnermostWins) {
  EXPECT_EQ(Summary(absl::StrCat(kSrun, kMpirun)), Summary(kMpirun));
  EXPECT_EQ(Summary(absl::StrCat(kSrun, kMpirun, kTorchrun)), Summary(kTorchrun));
  std::string ours = absl::StrCat(kSrun, kMpirun);
  for (const auto& [name, value] :
       ToVariables({.rank = 6, .size = 7, .local_rank = 0, .master_addr = "b", .master_port = 9})) {
    absl::StrAppend(&ours, name, "=", value, " ");
  }
  EXPECT_EQ(Summary(ours), "lockstep 6/7 local 0 at b:9");
}

TEST(DetectLauncher, NamesAMalformedVariable) {
  EXPECT_THAT(Detect("RANK=4 WORLD_SIZE=4"), FailsWith("RANK is '4', and must be a whole number from 0 to 3"));
  EXPECT_THAT(Detect(absl::StrCat("MASTER_PORT=http ", kTorchrun)), FailsWith("MASTER_PORT is 'http'"));
}

TEST(FirstSlurmHost, ReadsEveryForm) {
  for (const auto& [list, first] : std::map<std::string, std::string>{{"login", "login"},
                                                                      {"a1,b2", "a1"},
                                                                      {"node[001,007-015]", "node001"},
                                                                      {"node[09-12],gpu[1-2]", "node09"},
                                                                      {"solo,node[1-4]", "solo"},
                                                                      {"r[2-3]-n[08,10]-ib", "r2-n08-ib"}}) {
    EXPECT_EQ(FirstSlurmHost(list).value_or("failed"), first);
  }
  for (const char* list : {"", "node[1-4", "node[]", "node1]", ",a"}) {
    EXPECT_THAT(FirstSlurmHost(list), FailsWith("node list"));
  }
}

}  // namespace
}  // namespace lockstep::comm
