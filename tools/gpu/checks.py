"""The acceptance checks. Each returns what it found, or raises."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from tools.benchmark import datasets, runs
from tools.gpu.host import BUNDLE, LOCKSTEP, Host, Run

MLP = [datasets.MLP.experiment, "--dataset=fashion-mnist-sample", "--epochs=2"]
# Has all that changes from step to step: random numbers, the rate, buffers, and a short last batch.
RESNET = [*MLP, "--model=resnet18", "--dropout=0.2", "--crop-padding=2", "--flip", "--warmup-epochs=2"]
MOMENTUM = ["--momentum=0.9", "--weight-decay=5e-4"]
HALF_ADAMW = ["--precision=fp16", "--optimizer=adamw", "--lr=1e-3", "--clip-norm=1", "--accumulate=2"]
TINY = ["--batch-size=2", "--steps-per-epoch=2", "--no-eval"]
SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")


class CheckError(Exception):
    """Lockstep ran, and gave a wrong result."""


class NeedsGpu(Exception):
    """The check means nothing on the CPU."""


def require_same(expected: Run, *others: Run) -> str:
    for other in others:
        if (other.digest, other.losses) != (expected.digest, expected.losses):
            raise CheckError(f"the bits differ. See: lockstep diff {expected.folder} {other.folder}")
    return f"{1 + len(others)} runs, weights {expected.digest[:12]}"


def require_close(expected: Run, other: Run, tolerance: float) -> str:
    worst = max(abs(ours / theirs - 1) for ours, theirs in zip(other.losses, expected.losses, strict=True))
    if not worst <= tolerance:
        raise CheckError(f"losses differ by {worst:.1e}, over {tolerance:.0e}: {expected.folder} and {other.folder}")
    return f"losses within {worst:.1e}, of {tolerance:.0e} allowed"


class Checks:
    def __init__(self, host: Host, data: Path | None) -> None:
        self.host, self.data = host, data
        self.resnet = RESNET if host.gpus else RESNET + TINY
        self.sgd, self.half = self.resnet + MOMENTUM, self.resnet + HALF_ADAMW
        if not host.gpus:
            self.half.append("--model=mlp")  # Convolutions in fp16 take minutes on most CPUs.

    def on_cpu(self, recipe: list[str]) -> Run:
        return self.host.train([*recipe, "--device=cpu"], comm="gloo")

    def need_gpu(self) -> None:
        if not self.host.gpus:
            raise NeedsGpu

    def libraries(self) -> str:
        """A run loads one OpenMP and one CUDA runtime, and only the bundle's, the wheel's and the system's files."""
        log = self.host.scratch / "loaded"
        self.host.train_anew([*self.sgd, *TINY], 2, LD_DEBUG="libs", LD_DEBUG_OUTPUT=str(log))
        text = "".join(file.read_text() for file in log.parent.glob("loaded.*"))
        loaded = {Path(path).resolve() for path in re.findall(r"calling init: (/.*)", text)}
        for path in loaded:
            ours = path.is_relative_to(BUNDLE) or path.is_relative_to(self.host.wheel)
            if not (ours or str(path).startswith(SYSTEM_FOLDERS) or path.name.startswith(("libcuda.", "libnvidia-"))):
                raise CheckError(f"it loaded {path}")
        runtimes = []
        for kind, pattern in (("OpenMP", r"lib(gomp|omp|iomp5)\b"), ("CUDA", r"libcudart\b")):
            runtimes += (found := [path for path in loaded if re.match(pattern, path.name)])
            if len(found) != 1:
                raise CheckError(f"it loaded {len(found)} {kind} runtimes: {', '.join(map(str, found))}")
        return f"{len(loaded)} libraries, with {' and '.join(path.name for path in runtimes)}"

    def doctor(self) -> str:
        """`lockstep doctor` finds no problem."""
        return f"{self.host.run([LOCKSTEP, 'doctor']).output.count('adds up right')} plugin(s) tried"

    def conformance(self) -> str:
        """NCCL passes the conformance suite, with two ranks on one GPU if there is only one."""
        ranks = min(4, max(2, self.host.gpus))
        plugin = BUNDLE / f"lib/lockstep/liblockstep_{self.host.plugin}.so"
        output = self.host.run([BUNDLE / "bin/lockstep-conformance", f"--max-ranks={ranks}", plugin]).output
        return f"{self.host.plugin}, {len(re.findall('^ok', output, re.MULTILINE))} scenarios, up to {ranks} ranks"

    def losses_nccl(self) -> str:
        """The MLP's losses on 2 processes over NCCL are the CPU's."""
        return require_close(self.on_cpu(MLP), self.host.train(MLP, 2), 1e-4)

    def losses_gloo(self) -> str:
        """So are those over Gloo."""
        return require_close(self.on_cpu(MLP), self.host.train(MLP, 2, "gloo"), 1e-4)

    def losses_native(self) -> str:
        """So are those with NCCL's own all-reduce."""
        return require_close(self.on_cpu(MLP), self.host.train([*MLP, "--reduction=native"], 2), 1e-4)

    def losses_resnet(self) -> str:
        """So is a ResNet's first loss. Later ones part by rounding alone, and the devices' dropout differs."""
        first = [*self.sgd, "--dropout=0", "--epochs=1", "--steps-per-epoch=1", "--no-eval"]
        return require_close(self.on_cpu(first), self.host.train(first, 2), 1e-3)

    def repeat(self) -> str:
        """A run repeats bit for bit."""
        return require_same(self.host.train(self.sgd), self.host.train_anew(self.sgd))

    def placement(self) -> str:
        """The bits are the same on 1 and 2 processes, under both strategies and over Gloo."""
        train, horovod = self.host.train, [*self.sgd, "--strategy=horovod"]
        return require_same(train(self.sgd), train(self.sgd, 2), train(horovod, 2), train(self.sgd, 2, "gloo"))

    def fp16(self) -> str:
        """fp16 stays near fp32, and gives the same bits on 1 and 2 processes."""
        full, half = self.host.train(MLP, 2), self.host.train([*MLP, "--precision=fp16"])
        if full.digest == half.digest:
            raise CheckError("fp16 gave the bits of fp32, so it was not used.")
        same = require_same(self.host.train(self.half), self.host.train(self.half, 2))
        return f"{require_close(full, half, 2e-2)}; {same}"

    def resume(self) -> str:
        """A run that stops on 2 processes and goes on with 1 ends in the same bits, in fp32 and fp16."""
        found = []
        for recipe in (self.sgd, self.half):
            stopped = self.host.train_anew([*recipe, "--epochs=1"], 2)
            self.host.start([f"--resume={stopped.folder}", "--epochs=2"], 1, self.host.plugin)
            found.append(require_same(self.host.train(recipe), stopped))
        return "; ".join(found)

    def graph(self) -> str:
        """--cuda-graph changes no bit, with dropout and a changing rate, on 1 and 2 processes."""
        self.need_gpu()
        train, graph = self.host.train, [*self.sgd, "--cuda-graph"]
        return require_same(train(self.sgd), train(graph), train(graph, 2))

    def graph_fp16(self) -> str:
        """Nor does it with loss scaling, AdamW, clipping and accumulation."""
        self.need_gpu()
        return require_same(self.host.train(self.half), self.host.train([*self.half, "--cuda-graph"]))

    def speed_mlp(self) -> str:
        """Times the MLP beside tuned PyTorch DDP, a process for each GPU, in fp32."""
        return self.speed(datasets.MLP, steps=400)

    def speed_resnet50(self) -> str:
        """The same for ResNet-50."""
        return self.speed(datasets.RESNET, steps=40)

    def speed(self, recipe: datasets.Recipe, steps: int) -> str:
        host = self.host
        processes = min(4, max(1, host.gpus))
        steps = steps if host.gpus else 1
        if self.data is None:
            data = host.scratch / recipe.dataset
            datasets.write_noise(recipe, data, count=steps * recipe.batch * processes + 5)
        elif (found := recipe.find_data(self.data)) is not None:
            data = found
        else:
            raise runs.RunError(f"{self.data} has no {recipe.first_file}. Without --data-dir, noise is used.")
        length = [f"--epochs={3 if host.gpus else 2}", f"--steps-per-epoch={steps}"]
        ours = [recipe.experiment, *length, f"--replicas={processes}", f"--data-dir={data}", "--no-eval"]
        peer = ["-m", "tools.benchmark.peer", "ddp", recipe.name, "--tuned", f"--device={host.device}", *length]
        output = host.run([*runs.torchrun(sys.executable, processes), *peer, f"--data={data}"]).output
        ddp = runs.samples_per_second(runs.json_lines(output))
        text = f"samples/s on {processes}: DDP {ddp:,.0f}"
        for name, flags in [("Lockstep", []), ("with the graph", ["--cuda-graph"])][: 2 if host.gpus else 1]:
            try:
                speed = runs.samples_per_second(runs.read_epochs(host.train_anew(ours + flags, processes).folder))
            except runs.RunError as error:
                raise runs.RunError(f"{text}, but then {error}") from error
            text += f", {name} {speed:,.0f} ({speed / ddp:.2f}x)"
        return text


# In the order they run. What a short loan of a GPU can least do without comes first.
ALL: dict[str, Callable[[Checks], str]] = {
    check.__name__.replace("_", "-"): check
    for check in (
        *(Checks.doctor, Checks.libraries, Checks.conformance),
        *(Checks.losses_nccl, Checks.losses_gloo, Checks.losses_native, Checks.losses_resnet),
        *(Checks.repeat, Checks.placement, Checks.speed_mlp, Checks.speed_resnet50),
        *(Checks.fp16, Checks.resume, Checks.graph, Checks.graph_fp16),
    )
}
