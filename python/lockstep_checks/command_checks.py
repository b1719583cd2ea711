"""The checks of the command and its plugins. Each returns what it found, or raises."""

import os
import re
from pathlib import Path

import _lockstep_build
from lockstep_checks import datasets, runs
from lockstep_checks.host import CheckError, Host, Run, require_close, require_same

MLP = [datasets.MLP.experiment, "--dataset=fashion-mnist-sample", "--epochs=2"]
# Has all that changes from step to step: random numbers, the rate, buffers, and a short last batch.
RESNET = [*MLP, "--model=resnet18", "--dropout=0.2", "--crop-padding=2", "--flip", "--warmup-epochs=2"]
HALF_ADAMW = ["--precision=fp16", "--optimizer=adamw", "--lr=1e-3", "--clip-norm=1", "--accumulate=2"]
TINY = ["--batch-size=2", "--steps-per-epoch=3", "--no-eval"]
FIRST_STEP = ["--dropout=0", "--epochs=1", "--steps-per-epoch=1", "--no-eval"]
SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")


def sgd(host: Host, *flags: str) -> list[str]:
    return [*RESNET, *(TINY if host.tiny else []), "--momentum=0.9", "--weight-decay=5e-4", *flags]


def half(host: Host, *flags: str) -> list[str]:
    # Convolutions in fp16 take minutes on most CPUs.
    return [*RESNET, *(TINY if host.tiny else []), *HALF_ADAMW, *([] if host.gpus else ["--model=mlp"]), *flags]


def on_cpu(host: Host, recipe: list[str], processes: int = 1) -> Run:
    return host.train([*recipe, "--device=cpu"], processes, "gloo")


def timed_steps(host: Host, recipe: datasets.Recipe) -> int:
    return 1 if host.tiny else 400 if recipe is datasets.MLP else 40


def data_of(host: Host, recipe: datasets.Recipe) -> Path:
    given = host.options.data
    if given is None:
        noise = host.scratch / recipe.dataset
        if not noise.exists():
            datasets.write_noise(recipe, noise, count=timed_steps(host, recipe) * recipe.batch * 4 + 200)
        return noise
    if (found := recipe.find_data(given)) is None:
        raise runs.RunError(f"{given} has no {recipe.first_file}. Without --data-dir, noise is used.")
    return found


def doctor(host: Host) -> str:
    """`lockstep doctor` finds no problem."""
    return f"{host.run([host.lockstep, 'doctor']).output.count('adds up right')} plugin(s) add up right"


def libraries(host: Host) -> str:
    """A run loads one OpenMP and at most one CUDA runtime, and only the wheels' and the system's files."""
    log = host.scratch / "loaded"
    host.train_anew(sgd(host, *TINY), 2, LD_DEBUG="libs", LD_DEBUG_OUTPUT=str(log))
    text = "".join(file.read_text() for file in log.parent.glob("loaded.*"))
    loaded = {Path(path).resolve() for path in re.findall(r"calling init: (/.*)", text)}
    wheels = (_lockstep_build.BUILDS, _lockstep_build.torch_folder().parent)
    folders = (*(f"{folder.resolve()}/" for folder in wheels), *SYSTEM_FOLDERS)
    for path in loaded if "LD_PRELOAD" not in os.environ else ():  # What the user preloads may need anything.
        if not (str(path).startswith(folders) or path.name.startswith(("libcuda.", "libnvidia-"))):
            raise CheckError(f"it loaded {path}")
    runtimes = []
    for kind, pattern, least in (("OpenMP", r"lib(gomp|omp|iomp5)\b", 1), ("CUDA", r"libcudart\b", min(1, host.gpus))):
        runtimes += (found := [path for path in loaded if re.match(pattern, path.name)])
        if not least <= len(found) <= 1:
            raise CheckError(f"it loaded {len(found)} {kind} runtimes: {', '.join(map(str, found))}")
    return f"{len(loaded)} libraries, with {' and '.join(path.name for path in runtimes)}"


def conformance(host: Host) -> str:
    """NCCL passes the conformance suite, with two ranks on one GPU if there is only one."""
    ranks, plugin = min(4, max(2, host.gpus)), host.build / f"lib/lockstep/liblockstep_{host.plugin}.so"
    output = host.run([host.build / "bin/lockstep-conformance", f"--max-ranks={ranks}", plugin]).output
    return f"{host.plugin}, {len(re.findall('^ok', output, re.MULTILINE))} scenarios, up to {ranks} ranks"


def losses_nccl(host: Host) -> str:
    """The MLP's losses on 2 processes over NCCL are the CPU's."""
    return require_close(on_cpu(host, MLP), host.train(MLP, 2), 1e-4)


def losses_gloo(host: Host) -> str:
    """The MLP's losses on 2 processes over Gloo are the CPU's."""
    return require_close(on_cpu(host, MLP), host.train(MLP, 2, "gloo"), 1e-4)


def losses_native(host: Host) -> str:
    """The MLP's losses with NCCL's own all-reduce are the CPU's."""
    return require_close(on_cpu(host, MLP), host.train([*MLP, "--reduction=native"], 2), 1e-4)


def losses_resnet(host: Host) -> str:
    """A ResNet's first loss is the CPU's. Later ones part by rounding alone."""
    first = sgd(host, *FIRST_STEP)
    return require_close(on_cpu(host, first), host.train(first, 2), 1e-3)


def repeat(host: Host) -> str:
    """A ResNet's run repeats bit for bit."""
    return require_same(host.train(sgd(host)), host.train_anew(sgd(host)))


def placement(host: Host) -> str:
    """Its bits are the same on 1 and 2 processes, under both strategies and over Gloo."""
    train, usual, horovod = host.train, sgd(host), sgd(host, "--strategy=horovod")
    return require_same(train(usual), train(usual, 2), train(horovod, 2), train(usual, 2, "gloo"))


def four_ranks(host: Host) -> str:
    """A ResNet's bits are the same on 1, 3 and 4 processes."""
    return require_same(host.train(sgd(host)), host.train(sgd(host), 3), host.train(sgd(host, "--strategy=horovod"), 4))


def resnet50(host: Host) -> str:
    """The first steps of resnet50_4gpu give the same bits on 1 and 4 processes."""
    length = TINY if host.tiny else ["--steps-per-epoch=8", "--no-eval"]
    recipe = [datasets.RESNET.experiment, f"--data-dir={data_of(host, datasets.RESNET)}", "--epochs=1", *length]
    return require_same(host.train(recipe), host.train(recipe, 4))


def rounding(host: Host, flag: str, resnet: list[str], tolerance: float) -> str:
    full, rounded = host.train(MLP, 2), host.train([*MLP, flag])
    if full.digest == rounded.digest:
        raise CheckError(f"{flag} gave the bits of plain fp32, so it was not used.")
    same = require_same(host.train(resnet), host.train(resnet, 2))
    return f"{require_close(full, rounded, tolerance)}; {same}"


def fp16(host: Host) -> str:
    """fp16 stays near fp32, and gives the same bits on 1 and 2 processes."""
    return rounding(host, "--precision=fp16", half(host), 2e-2)


def tf32(host: Host) -> str:
    """So does tf32, on an A100 or newer."""
    host.need_gpu(capability=80)
    return rounding(host, "--precision=tf32", sgd(host, "--precision=tf32"), 2e-2)


def bf16(host: Host) -> str:
    """So does bf16, likewise."""
    host.need_bf16()
    return rounding(host, "--precision=bf16", sgd(host, "--precision=bf16"), 5e-2)


def compression(host: Host) -> str:
    """So do gradients that travel as fp16."""
    return rounding(host, "--compression=fp16", sgd(host, "--compression=fp16"), 2e-2)


def sync_batchnorm(host: Host) -> str:
    """Synchronized BatchNorm starts with the CPU's loss, and gives the same bits over NCCL and Gloo."""
    recipe = sgd(host, "--sync-batchnorm", "--replicas=2")
    first = [*recipe, *FIRST_STEP]
    close = require_close(on_cpu(host, first, 2), host.train(first, 2), 1e-3)
    return f"{close}; {require_same(host.train(recipe, 2), host.train(recipe, 2, 'gloo'))}"


def resume(host: Host) -> str:
    """A run that stops on 2 processes and goes on with 1 ends in the same bits, in fp32 and fp16."""
    found = []
    for recipe in (sgd(host), half(host)):
        stopped = host.train_anew([*recipe, "--epochs=1"], 2)
        host.start([f"--resume={stopped.folder}", "--epochs=2"], 1, host.plugin)
        found.append(require_same(host.train(recipe), stopped))
    return "; ".join(found)


def graph(host: Host) -> str:
    """--cuda-graph changes no bit, with dropout and a changing rate, on 1 and 2 processes."""
    host.need_gpu()
    recorded = sgd(host, "--cuda-graph")
    return require_same(host.train(sgd(host)), host.train(recorded), host.train(recorded, 2))


def graph_fp16(host: Host) -> str:
    """Nor does it with loss scaling, AdamW, clipping and accumulation."""
    host.need_gpu()
    return require_same(host.train(half(host)), host.train(half(host, "--cuda-graph")))
