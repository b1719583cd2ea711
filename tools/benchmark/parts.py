"""The parts of the benchmark. Each prints its figures, and yields how they compare with the targets."""

import functools
import itertools
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import median

from tools.benchmark import datasets, kills, runs
from tools.benchmark.contenders import LOCKSTEP, PEER_VARIABLES, Contenders, Measurement
from tools.benchmark.datasets import MLP, Recipe

Starts = Mapping[str, Callable[[], Measurement]]

PEERS = {
    "DDP": ("ddp", []),
    "DDP, tuned": ("ddp", ["--tuned"]),
    "Horovod": ("horovod", []),
    "Horovod, tuned": ("horovod", ["--tuned"]),
}
OURS = {"Lockstep": [], "Lockstep, Gloo": ["--comm=gloo"]}
# The data, which distilgpt2 doesn't read, and the steps of an epoch.
PYTHON_MODELS = {"mlp": (MLP, 900), "resnet18": (datasets.RESNET, 20), "distilgpt2": (MLP, 3)}
SPEEDUP_TARGETS = {"mlp": 5, "resnet50": 2}
# Besides the warm-up. The MLP's epochs are so short under Lockstep that it takes more to time them.
TIMED_EPOCHS, TIMED_SHORT_EPOCHS = 2, 10
MORE_SHORT_PAIRS = 7
RESNET18 = ["--model=resnet18", "--replicas=2", "--processes=2", "--no-eval"]


@dataclass(frozen=True)
class Verdict:
    what: str
    measured: str
    target: str
    met: bool


def at_least(what: str, ratio: float, target: float) -> Verdict:
    return Verdict(what, f"{ratio:.2f}x", f">= {target:g}x", ratio >= target)


def at_most(what: str, ratio: float, target: float) -> Verdict:
    return Verdict(what, f"{ratio:.2f}x", f"<= {target:g}x", ratio <= target)


def spread(values: list[float]) -> str:
    return f"{(max(values) - min(values)) / median(values):.0%}"


def take_turns(title: str, starts: Starts, repeats: int) -> dict[str, list[Measurement]]:
    """Runs all in turn, `repeats` times and backwards every other time."""
    results: dict[str, list[Measurement]] = {name: [] for name in starts}
    for repeat in range(repeats):
        print(f"{title}: round {repeat + 1} of {repeats}", file=sys.stderr, flush=True)
        for name in list(starts)[:: -1 if repeat % 2 else 1]:
            results[name].append(starts[name]())
    return results


def interleave(title: str, starts: Starts, repeats: int) -> dict[str, Measurement]:
    """Prints and returns the medians of take_turns."""
    results = take_turns(title, starts, repeats)
    medians = {
        name: Measurement(*(median(values) for values in zip(*(vars(one).values() for one in all_), strict=True)))
        for name, all_ in results.items()
    }
    base = max((name for name in starts if name in PEERS), key=lambda n: medians[n].samples_per_second, default=None)
    base = base or next(iter(starts))
    rows = [[title, "samples/s", "spread", f"to {base}", "command, s", "peak MiB"]]
    for name, middle in medians.items():
        speed, ratio = middle.samples_per_second, middle.samples_per_second / medians[base].samples_per_second
        noise = spread([one.samples_per_second for one in results[name]]) if repeats > 1 else "-"
        rows.append(
            [name, f"{speed:,.{2 if speed < 10 else 0}f}", noise, f"{ratio:.2f}x", f"{middle.command_seconds:.1f}"]
        )
        rows[-1].append(f"{middle.peak_mib:,.0f}")
    runs.print_table(rows, right_aligned=range(1, 6))
    return medians


@dataclass
class Parts:
    contenders: Contenders
    recipes: list[Recipe]
    repeats: int
    steps: dict[str, int]  # In an epoch, by recipe.
    speeds: dict[str, float] = field(default_factory=dict)  # Lockstep's, by recipe, once `speed` has run.

    def start_ours(self, recipe: Recipe, processes: int, flags: list[str]) -> Callable[[], Measurement]:
        timed = TIMED_SHORT_EPOCHS if recipe is MLP and "--comm=gloo" not in flags else TIMED_EPOCHS
        length = [f"--epochs={1 + timed}", f"--steps-per-epoch={self.steps[recipe.name]}", "--no-eval"]
        placement = [f"--replicas={processes}", f"--processes={processes}"]
        return functools.partial(self.contenders.lockstep, recipe, [*length, *placement, *flags])

    def speed(self) -> Iterator[Verdict]:
        """Lockstep and its peers, 2 replicas on 2 processes."""
        for recipe in self.recipes:
            starts = {name: self.start_ours(recipe, 2, flags) for name, flags in OURS.items()}
            length = [f"--epochs={1 + TIMED_EPOCHS}", f"--steps-per-epoch={self.steps[recipe.name]}"]
            for name, (framework, flags) in PEERS.items():
                starts[name] = functools.partial(self.contenders.peer, framework, recipe, 2, length + flags)
            medians = interleave(f"{recipe.name}, 2 processes", starts, self.repeats)
            speed = {name: middle.samples_per_second for name, middle in medians.items()}
            ours = self.speeds[recipe.name] = speed["Lockstep"]
            fastest = max(speed[name] for name in PEERS)
            yield at_least(f"{recipe.name} against the fastest peer", ours / fastest, SPEEDUP_TARGETS[recipe.name])
            yield at_least(
                f"{recipe.name} over Gloo against tuned DDP", speed["Lockstep, Gloo"] / speed["DDP, tuned"], 1.2
            )
            if recipe is not MLP:
                memory = medians["Lockstep"].peak_mib / medians["DDP"].peak_mib
                yield at_most(f"{recipe.name}'s peak memory against DDP's", memory, 1)

    def python(self) -> Iterator[Verdict]:
        """lockstep.Run against tuned DDP on the same Python models, 2 replicas on 2 processes."""
        for model, (recipe, steps) in PYTHON_MODELS.items():
            length = [f"--epochs={1 + TIMED_EPOCHS}", f"--steps-per-epoch={steps}"]
            starts = {
                name: functools.partial(self.contenders.python_model, framework, model, recipe, length)
                for name, framework in (("lockstep.Run", "lockstep"), ("DDP, tuned", "ddp"))
            }
            ours, ddp = interleave(f"{model} in Python, 2 processes", starts, self.repeats).values()
            yield at_least(f"{model} in Python against tuned DDP", ours.samples_per_second / ddp.samples_per_second, 1)
            yield at_most(f"{model}'s peak memory in Python against tuned DDP's", ours.peak_mib / ddp.peak_mib, 1)

    def command(self) -> Iterator[Verdict]:
        """mlp_mnist_4gpu as pinned against the usual DDP script, from start to exit."""
        starts: dict[str, Callable[[], Measurement]] = {
            "Lockstep": lambda: self.contenders.lockstep(MLP, []),
            "DDP": lambda: self.contenders.peer("ddp", MLP, 4, []),
        }
        medians = interleave("mlp_mnist_4gpu as pinned", starts, max(1, self.repeats // 3))
        ratio = medians["DDP"].command_seconds / medians["Lockstep"].command_seconds
        yield at_least("mlp_mnist_4gpu, whole command, against DDP", ratio, 10)

    def ordered(self) -> Iterator[Verdict]:
        """The two reductions on 2 and 4 processes."""
        # A machine's speed drifts by more than they differ, so each run counts only against its neighbour.
        rows = [["ordered against native", "pairs", "median", "least", "most"]]
        for recipe, processes in itertools.product(self.recipes, (2, 4)):
            title = f"{recipe.name}, {processes} processes"
            flags = {name: [f"--reduction={name}", f"--epochs={1 + TIMED_EPOCHS}"] for name in ("native", "ordered")}
            starts = {name: self.start_ours(recipe, processes, flags[name]) for name in flags}
            results = take_turns(title, starts, self.repeats * (MORE_SHORT_PAIRS if recipe is MLP else 1))
            pairs = zip(results["ordered"], results["native"], strict=True)
            ratios = [ordered.samples_per_second / native.samples_per_second for ordered, native in pairs]
            rows.append([title, str(len(ratios)), *(f"{pick(ratios):.2f}x" for pick in (median, min, max))])
            yield at_least(f"{title}, ordered against native", median(ratios), 0.95)
        runs.print_table(rows, right_aligned=range(1, 5))

    def guards(self) -> Iterator[Verdict]:
        """What --elastic and --audit cost while nothing fails, over Gloo."""
        # Both cost less than a machine drifts. So each run counts against its neighbour, and an audit of one step in a
        # hundred is worked out from an audit of all.
        rows = [["speed against a plain run", "pairs", "median", "least", "most"]]
        for name, recipe, model, steps in (("resnet18", datasets.RESNET, RESNET18, 6), ("mlp", MLP, RESNET18[1:], 600)):
            flags = [*model, "--comm=gloo", f"--steps-per-epoch={steps}", f"--epochs={1 + TIMED_EPOCHS}"]
            starts = {
                guard: functools.partial(self.contenders.lockstep, recipe, [*flags, guard])
                for guard in ("--elastic", "--no-elastic", "--audit=1")
            }
            results = take_turns(name, starts, 3 * self.repeats)
            plain, ratio = results.pop("--no-elastic"), {}
            for guard, guarded in results.items():
                ratios = [a.samples_per_second / b.samples_per_second for a, b in zip(guarded, plain, strict=True)]
                rows.append([f"{name} {guard}", str(len(ratios)), *(f"{f(ratios):.3f}x" for f in (median, min, max))])
                ratio[guard] = median(ratios)
            yield at_least(f"{name} with --elastic", ratio["--elastic"], 0.97)
            yield at_least(f"{name} with --audit=0.01", 1 / (0.99 + 0.01 / ratio["--audit=1"]), 0.98)
        runs.print_table(rows, right_aligned=range(1, 5))

    def kills(self) -> Iterator[Verdict]:
        """ResNet-18 with one of its two workers killed every 15 s and replaced, over Gloo."""
        command = [*self.contenders.train(datasets.RESNET), *RESNET18, "--comm=gloo", "--max-restarts=100"]
        ways = {"undisturbed": [], "--elastic": ["--elastic"], "--max-restarts": ["--checkpoint-every=10"]}
        speeds, longest = {}, {}
        for name, flags in ways.items():
            out = self.contenders.scratch / "run"
            speeds[name] = kills.steps_per_second([*command, *flags], out, self.repeats + 1, 15, kills=bool(flags))
            changes = runs.json_lines((out / "changes.jsonl").read_text()) if flags else []
            longest[name] = max((change["seconds"] for change in changes), default=0)
            shutil.rmtree(out)
        rows = [["resnet18, killed every 15 s", "steps/s", "share", "longest loss, s"]]
        for name, speed in speeds.items():
            rows.append([name, f"{speed:.2f}", f"{speed / speeds['undisturbed']:.0%}", f"{longest[name]:.2f}"])
        runs.print_table(rows, right_aligned=(1, 2, 3))
        yield at_least("resnet18 with kills, under --elastic", speeds["--elastic"] / speeds["undisturbed"], 0.85)

    def growth(self) -> Iterator[Verdict]:
        """The MLP with ten times the data, and with ten times the steps."""
        source, tenfold = self.contenders.data(MLP), self.contenders.scratch / "tenfold"
        datasets.repeat_mnist(source, tenfold, copies=10)
        added_mib = 9 * (source / datasets.MNIST_IMAGES).stat().st_size / 2**20
        flags = ["--replicas=2", "--processes=2", "--no-eval"]
        starts: dict[str, Callable[[], Measurement]] = {
            "2 epochs": lambda: self.contenders.lockstep(MLP, [*flags, "--epochs=2"]),
            "10x the data": lambda: self.contenders.lockstep(MLP, [*flags, "--epochs=2"], tenfold),
            "10x the steps": lambda: self.contenders.lockstep(MLP, [*flags, "--epochs=20"]),
        }
        medians = interleave("mlp, growth", starts, max(1, self.repeats // 3))
        shutil.rmtree(tenfold)
        base = medians["2 epochs"]
        for name, data_mib in (("10x the data", added_mib), ("10x the steps", 0)):
            yield at_most(f"{name}: time", medians[name].command_seconds / base.command_seconds, 10)
            # An epoch's order takes some tens of bytes a sample, and the allocator varies by a few MiB.
            grown, allowed = medians[name].peak_mib - base.peak_mib, 1.1 * data_mib + 8
            target = f"<= {allowed:.0f} MiB ({data_mib:.0f} of data)"
            yield Verdict(f"{name}: memory", f"{grown:+.0f} MiB", target, grown <= allowed)

    def abi(self) -> Iterator[Verdict]:
        """What the plugin interface adds to a direct call."""
        extras: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for plugin in ["mpi", "gloo"] * self.repeats:
            for collective in ("all_reduce", "all_gather", "alltoall"):
                command = [LOCKSTEP, "bench", collective, f"--comm={plugin}", "-b", "256K", "-e", "16M", "-n", "4"]
                for columns in map(str.split, runs.run(command).output.splitlines()):
                    if not columns or not columns[0].isdigit():
                        continue
                    if columns[-1] == "N/A":
                        raise runs.RunError(f"`lockstep bench` found no library that calls {plugin} directly.")
                    extras[f"{plugin} {collective}"][int(columns[0])].append(float(columns[-1]))
        rows = [["time over a direct call's", *(f"{size >> 10} KiB" for size in extras["mpi all_reduce"])]]
        rows += [[name, *(f"{median(v):+.1f}%" for v in by_size.values())] for name, by_size in extras.items()]
        runs.print_table(rows, right_aligned=range(1, len(rows[0])))
        worst = max(median(values) for by_size in extras.values() for values in by_size.values())
        yield Verdict("the ABI against a direct call, worst from 256 KiB", f"{worst:+.1f}%", "<= 5%", worst <= 5)

    def limit(self) -> Iterator[Verdict]:
        """The speed that two cores would reach if a step were one large matmul."""
        command = [*runs.torchrun(sys.executable, 2), "-m", "tools.benchmark.arithmetic"]
        found = runs.json_lines(runs.run(command, PEER_VARIABLES).output)[0]
        rows = [
            [f"limit at {found['flops_per_core'] / 1e9:.0f} GFLOP/s a core", "MFLOP/sample", "samples/s", "Lockstep"]
        ]
        for recipe in self.recipes:
            limit = 2 * found["flops_per_core"] / found[recipe.name]
            speed = self.speeds.get(recipe.name) or self.start_ours(recipe, 2, [])().samples_per_second
            rows.append([recipe.name, f"{found[recipe.name] / 1e6:.2f}", f"{limit:,.0f}", f"{speed / limit:.0%}"])
        runs.print_table(rows, right_aligned=range(1, 4))
        yield from ()


PARTS = {
    part.__name__: part
    for part in (
        Parts.speed,
        Parts.python,
        Parts.command,
        Parts.ordered,
        Parts.guards,
        Parts.kills,
        Parts.growth,
        Parts.abi,
        Parts.limit,
    )
}
