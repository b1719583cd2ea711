"""The acceptance checks. Each returns what it found, or raises."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from tools.benchmark import datasets, runs
from tools.gpu.host import CONFORMANCE, LOCKSTEP, ROOT, Host, Run

MLP = [datasets.MLP.experiment, "--dataset=fashion-mnist-sample", "--epochs=2"]
# Has all that changes from step to step: random numbers, the rate, buffers, and a short last batch.
RESNET = [*MLP, "--model=resnet18", "--dropout=0.2", "--crop-padding=2", "--flip", "--warmup-epochs=2"]
MOMENTUM = ["--momentum=0.9", "--weight-decay=5e-4"]
HALF_ADAMW = ["--precision=fp16", "--optimizer=adamw", "--lr=1e-3", "--clip-norm=1", "--accumulate=2"]
TINY = ["--batch-size=2", "--steps-per-epoch=3", "--no-eval"]
FIRST_STEP = ["--dropout=0", "--epochs=1", "--steps-per-epoch=1", "--no-eval"]
PLAIN_PEERS = {"stock DDP": ["--stock"], "tuned DDP": ["--tuned"]}
COMPILED_PEERS = {"compiled DDP": ["--tuned", "--compile"]}
SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")


class CheckError(Exception):
    """Lockstep ran, and gave a wrong result."""


class NotRun(Exception):
    """The check means nothing here."""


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
    def __init__(self, host: Host, data: Path | None, tiny: bool, peers: bool) -> None:
        self.host, self.data, self.tiny, self.peers = host, data, tiny, peers
        self.resnet = RESNET + TINY if tiny else RESNET
        self.sgd, self.half = self.resnet + MOMENTUM, self.resnet + HALF_ADAMW
        if not host.gpus:
            self.half.append("--model=mlp")  # Convolutions in fp16 take minutes on most CPUs.

    def on_cpu(self, recipe: list[str]) -> Run:
        return self.host.train([*recipe, "--device=cpu"], comm="gloo")

    def need_gpu(self, capability: int = 0) -> None:
        if not self.host.gpus:
            raise NotRun("it needs a GPU")
        if min(self.host.capabilities) < capability:
            raise NotRun(f"it needs sm_{capability}")

    def data_of(self, recipe: datasets.Recipe) -> Path:
        if self.data is None:
            noise = self.host.scratch / recipe.dataset
            if not noise.exists():
                datasets.write_noise(recipe, noise, count=self.timed_steps(recipe) * recipe.batch * 4 + 200)
            return noise
        if (found := recipe.find_data(self.data)) is None:
            raise runs.RunError(f"{self.data} has no {recipe.first_file}. Without --data-dir, noise is used.")
        return found

    def timed_steps(self, recipe: datasets.Recipe) -> int:
        return 1 if self.tiny else 400 if recipe is datasets.MLP else 40

    def libraries(self) -> str:
        """A run loads one OpenMP and one CUDA runtime, and a bundle only its own, the wheel's and system files."""
        log = self.host.scratch / "loaded"
        self.host.train_anew([*self.sgd, *TINY], 2, LD_DEBUG="libs", LD_DEBUG_OUTPUT=str(log))
        text = "".join(file.read_text() for file in log.parent.glob("loaded.*"))
        loaded = {Path(path).resolve() for path in re.findall(r"calling init: (/.*)", text)}
        if self.host.wheel:
            folders = (f"{ROOT.resolve()}/", f"{self.host.wheel}/", *SYSTEM_FOLDERS)
            for path in loaded:
                if not (str(path).startswith(folders) or path.name.startswith(("libcuda.", "libnvidia-"))):
                    raise CheckError(f"it loaded {path}")
        runtimes = []
        for kind, pattern in (("OpenMP", r"lib(gomp|omp|iomp5)\b"), ("CUDA", r"libcudart\b")):
            runtimes += (found := [path for path in loaded if re.match(pattern, path.name)])
            if len(found) != 1:
                raise CheckError(f"it loaded {len(found)} {kind} runtimes: {', '.join(map(str, found))}")
        return f"{len(loaded)} libraries, with {' and '.join(path.name for path in runtimes)}"

    def doctor(self) -> str:
        """`lockstep doctor` finds no problem."""
        return f"{self.host.run([LOCKSTEP, 'doctor']).output.count('adds up right')} plugin(s) add up right"

    def conformance(self) -> str:
        """NCCL passes the conformance suite, with two ranks on one GPU if there is only one."""
        ranks = min(4, max(2, self.host.gpus))
        output = self.host.run([CONFORMANCE, f"--max-ranks={ranks}", self.host.plugin_file()]).output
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
        first = [*self.sgd, *FIRST_STEP]
        return require_close(self.on_cpu(first), self.host.train(first, 2), 1e-3)

    def repeat(self) -> str:
        """A run repeats bit for bit."""
        return require_same(self.host.train(self.sgd), self.host.train_anew(self.sgd))

    def placement(self) -> str:
        """The bits are the same on 1 and 2 processes, under both strategies and over Gloo."""
        train, horovod = self.host.train, [*self.sgd, "--strategy=horovod"]
        return require_same(train(self.sgd), train(self.sgd, 2), train(horovod, 2), train(self.sgd, 2, "gloo"))

    def four_ranks(self) -> str:
        """So are they on 3 and 4 processes."""
        train = self.host.train
        return require_same(train(self.sgd), train(self.sgd, 3), train([*self.sgd, "--strategy=horovod"], 4))

    def resnet50(self) -> str:
        """The first steps of resnet50_4gpu give the same bits on 1 and 4 processes."""
        length = TINY if self.tiny else ["--steps-per-epoch=8", "--no-eval"]
        recipe = [datasets.RESNET.experiment, f"--data-dir={self.data_of(datasets.RESNET)}", "--epochs=1", *length]
        return require_same(self.host.train(recipe), self.host.train(recipe, 4))

    def rounding(self, flag: str, resnet: list[str], tolerance: float) -> str:
        full, rounded = self.host.train(MLP, 2), self.host.train([*MLP, flag])
        if full.digest == rounded.digest:
            raise CheckError(f"{flag} gave the bits of plain fp32, so it was not used.")
        same = require_same(self.host.train(resnet), self.host.train(resnet, 2))
        return f"{require_close(full, rounded, tolerance)}; {same}"

    def fp16(self) -> str:
        """fp16 stays near fp32, and gives the same bits on 1 and 2 processes."""
        return self.rounding("--precision=fp16", self.half, 2e-2)

    def tf32(self) -> str:
        """So does tf32, on an A100 or newer."""
        self.need_gpu(capability=80)
        return self.rounding("--precision=tf32", [*self.sgd, "--precision=tf32"], 2e-2)

    def bf16(self) -> str:
        """So does bf16, likewise."""
        self.need_gpu(capability=80)
        return self.rounding("--precision=bf16", [*self.sgd, "--precision=bf16"], 5e-2)

    def compression(self) -> str:
        """So do gradients that travel as fp16."""
        return self.rounding("--compression=fp16", [*self.sgd, "--compression=fp16"], 2e-2)

    def sync_batchnorm(self) -> str:
        """Synchronized BatchNorm starts with the CPU's loss, and gives the same bits over NCCL and Gloo."""
        train, recipe = self.host.train, [*self.sgd, "--sync-batchnorm", "--replicas=2"]
        first = [*recipe, *FIRST_STEP]
        close = require_close(train([*first, "--device=cpu"], 2, "gloo"), train(first, 2), 1e-3)
        return f"{close}; {require_same(train(recipe, 2), train(recipe, 2, 'gloo'))}"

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
        """Times the MLP beside stock and tuned PyTorch DDP, a process for each GPU, in fp32."""
        return self.speed(datasets.MLP, PLAIN_PEERS)

    def speed_resnet50(self) -> str:
        """The same for ResNet-50."""
        return self.speed(datasets.RESNET, PLAIN_PEERS)

    def compiled_mlp(self) -> str:
        """Times the MLP beside DDP under torch.compile, which needs a C compiler."""
        return self.speed(datasets.MLP, COMPILED_PEERS)

    def compiled_resnet50(self) -> str:
        """The same for ResNet-50."""
        return self.speed(datasets.RESNET, COMPILED_PEERS)

    def speed(self, recipe: datasets.Recipe, peers: dict[str, list[str]]) -> str:
        host, data = self.host, self.data_of(recipe)
        if not self.peers and peers is COMPILED_PEERS:
            raise NotRun("it needs the peers")
        processes = min(4, max(1, host.gpus))
        length = [f"--epochs={2 if self.tiny else 3}", f"--steps-per-epoch={self.timed_steps(recipe)}"]
        ours = [recipe.experiment, *length, f"--replicas={processes}", f"--data-dir={data}", "--no-eval"]
        peer = ["-m", "tools.benchmark.peer", "ddp", recipe.name, f"--device={host.device}", f"--data={data}", *length]
        figures, fastest_peer = [], 0.0
        try:
            for name, flags in peers.items() if self.peers else ():
                output = host.run([*runs.torchrun(sys.executable, processes), *peer, *flags]).output
                speed = runs.samples_per_second(runs.json_lines(output))
                fastest_peer = max(fastest_peer, speed)
                figures.append(f"{name} {speed:,.0f}")
            for name, flags in [("Lockstep", []), ("with the graph", ["--cuda-graph"])][: 2 if host.gpus else 1]:
                speed = runs.samples_per_second(runs.read_epochs(host.train(ours + flags, processes).folder))
                figures.append(f"{name} {speed:,.0f}" + (f" ({speed / fastest_peer:.2f}x)" if fastest_peer else ""))
        except runs.RunError as error:
            raise runs.RunError(", ".join([*figures, f"but then {error}"]) if figures else str(error)) from error
        return f"samples/s on {processes}: {', '.join(figures)}"


# In the order they run. What a short loan of a GPU can least do without comes first.
ALL: dict[str, Callable[[Checks], str]] = {
    check.__name__.replace("_", "-"): check
    for check in (
        *(Checks.doctor, Checks.libraries, Checks.conformance),
        *(Checks.losses_nccl, Checks.losses_gloo, Checks.losses_native, Checks.losses_resnet),
        *(Checks.repeat, Checks.placement, Checks.speed_mlp, Checks.speed_resnet50),
        *(Checks.fp16, Checks.resume, Checks.graph, Checks.graph_fp16),
        *(Checks.four_ranks, Checks.resnet50, Checks.tf32, Checks.bf16, Checks.compression, Checks.sync_batchnorm),
        *(Checks.compiled_mlp, Checks.compiled_resnet50),
    )
}
