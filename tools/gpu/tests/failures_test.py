"""What goes wrong on GPUs ends in a message that names the cause. It needs the double, which injects the faults."""

import pytest

from jobs import ROOT, ends_with, says

DOUBLE = ROOT / "tools/gpu/double/run"
LOCKSTEP = ROOT / "tools/gpu/tests/awkward_models"
TRAIN = f"{LOCKSTEP} train {ROOT}/experiments/mlp_mnist_4gpu.toml --dataset=fashion-mnist-sample --model=plain"
TRAIN += " --epochs=1 --steps-per-epoch=24 --no-eval"
GRAPHS = ["--no-cuda-graph", "--cuda-graph"]
# The double's flags, those of `train`, the exit status and the message.
TRAININGS = {
    "host touches device memory": ("--gpus=1", "--model=touches_device_memory", 99, "the host touched device memory"),
    "no event": ("--gpus=1", "--model=forgets_an_event", 99, "aten::mul on stream .* with no event between"),
    "mixed devices": ("--gpus=2", "--processes=1 --model=mixes_devices", 99, "on GPU . uses the memory of GPU"),
    "draws on the cpu": ("--gpus=1", "--model=draws_on_cpu", 0, "finished"),
    "graph draws on the cpu": (
        "--gpus=1",
        "--model=draws_on_cpu --cuda-graph",
        2,
        "draws random numbers on the CPU.*--no-cuda-graph",
    ),
    "graph reads a value": (
        "--gpus=1",
        "--model=reads_a_value --cuda-graph",
        2,
        "--cuda-graph can't record.*--no-cuda-graph",
    ),
    "not deterministic": ("--gpus=1", "--model=not_deterministic", 2, "adaptive_avg_pool2d.*--no-deterministic"),
    "need not be deterministic": ("--gpus=1", "--model=not_deterministic --no-deterministic", 0, "finished"),
    "out of memory": ("--gpus=1 --inject=out-of-memory:30", "", 2, "GPU is out of memory.*--batch-size"),
    "large workspace": ("--gpus=1 --inject=workspace:20000", "", 2, "cuDNN's workspace.*--no-deterministic"),
    "layout of fp32": ("--gpus=1", "--model=tells_layout", 0, "channels-first"),
    "layout of fp16": ("--gpus=1", "--model=tells_layout --precision=fp16", 0, "channels-last"),
    "layout of tf32": ("--gpus=1 --card=h100", "--model=tells_layout --precision=tf32", 0, "channels-last"),
    "bf16 on a v100": ("--gpus=1", "--precision=bf16", 2, "has no bf16"),
}
ISOLATED = "LOCKSTEP_DOUBLE_ONLY_GPU=$LOCKSTEP_RANK CUDA_VISIBLE_DEVICES=0"
TASKS = {
    "isolated over nccl": (ISOLATED, "nccl", 2, "--gpus-per-node=N --ntasks-per-node=N"),
    "isolated over gloo": (ISOLATED, "gloo", 0, "finished"),
    "masked over nccl": ("CUDA_VISIBLE_DEVICES=$LOCKSTEP_RANK", "nccl", 0, "finished"),
}


@pytest.mark.parametrize("case", TRAININGS)
def test_training_ends_as_the_model_and_the_gpu_allow(case):
    double, flags, status, message = TRAININGS[case]
    ends_with(status, message, f"{DOUBLE} {double} {TRAIN} {flags}")


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_collective_that_never_ends_times_out(graph):
    command = f"{DOUBLE} --gpus=2 --inject=nccl-hang:18 {TRAIN} --timeout=20 {graph}"
    ends_with(1, "doesn't finish|waited for each other", command)


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_collective_that_fails_is_named(graph):
    command = f"{DOUBLE} --gpus=2 --inject=nccl-error:18 {TRAIN} {graph}"
    ends_with(1, "#[0-9]{2} [^\n]*injected error from the network", command)


@pytest.mark.parametrize("fault, argument", [("nccl-error:13", ""), ("slow-abort:6", "gives-up")])
def test_a_handler_saves_whole_steps(fault, argument):
    two = f"{LOCKSTEP} launch --nproc-per-node=2 --comm=nccl -- {ROOT}/tools/gpu/tests/saving_program"
    says("(saved whole steps.*){2}", f"{DOUBLE} --gpus=2 --inject={fault} {two} {argument}")


@pytest.mark.parametrize("case", TASKS)
def test_one_gpu_for_each_task(case):
    variables, comm, status, message = TASKS[case]
    task = f"sh -c '{variables} exec {TRAIN} --comm={comm}'"
    ends_with(status, message, f"{DOUBLE} --gpus=2 {LOCKSTEP} launch --nproc-per-node=2 -- {task}")


@pytest.mark.parametrize(
    "gpus, message", [(1, "nccl starts, but .* no all-reduce was tried"), (3, "nccl adds up right across 3")]
)
def test_doctor_tries_nccl(gpus, message):
    says(message, f"{DOUBLE} --gpus={gpus} {LOCKSTEP} doctor --comm=nccl")


def test_bench_uses_gpu_memory():
    command = f"{DOUBLE} --gpus=3 {LOCKSTEP} bench --comm=nccl -b 1K -e 4K -n 2"
    says("3 ranks .*GPU memory.*all_reduce.*barrier", command)


@pytest.mark.parametrize("strategy", ["ddp", "horovod"])
def test_the_host_never_waits_in_a_step(strategy):
    says("GPU 1, step 12: [^\n]* 0 host waits in the step", f"{DOUBLE} --gpus=2 --counts {TRAIN} --strategy={strategy}")
