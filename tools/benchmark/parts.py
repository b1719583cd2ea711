"""The parts of the benchmark. Each prints its figures, and yields how they compare with the targets."""

import functools
import itertools
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median

from lockstep_checks import datasets, runs
from lockstep_checks.datasets import MLP
from tools.benchmark import kills
from tools.benchmark.contenders import FRAMEWORK_EXAMPLES, LOCKSTEP, Measurement
from tools.benchmark.rounds import Ratio, Verdict, at_least, at_most, interleave, middle, take_turns
from tools.benchmark.speed import Speed

# The data, which distilgpt2 doesn't read, and the steps of an epoch.
PYTHON_MODELS = {"mlp": (MLP, 900), "resnet18": (datasets.RESNET, 20), "distilgpt2": (MLP, 3)}
PYTHON_TARGETS = {"resnet18": 1.8}
TIMED_EPOCHS = 2  # Besides the warm-up.
MORE_SHORT_PAIRS = 3
RESNET18 = ["--model=resnet18", "--replicas=2", "--processes=2", "--no-eval"]


class Parts(Speed):
    def wants(self, model: str) -> bool:
        """One that is no recipe runs only if no recipes were picked."""
        return len(self.recipes) == len(datasets.RECIPES) or datasets.RECIPES.get(model) in self.recipes

    def python(self) -> Iterator[Verdict]:
        """Run with lockstep.optimize against tuned DDP on the same Python models, 2 replicas on 2 processes."""
        for model, (recipe, steps) in PYTHON_MODELS.items():
            if not self.wants(model):
                continue
            length = [f"--epochs={1 + TIMED_EPOCHS}", f"--steps-per-epoch={steps}"]
            starts = {
                name: functools.partial(self.contenders.python_model, framework, model, recipe, length)
                for name, framework in (("lockstep.Run", "lockstep"), ("DDP, tuned", "ddp"))
            }
            ours, ddp = interleave(f"{model} in Python, 2 processes", starts, self.repeats).values()
            yield at_least(f"{model} in Python against tuned DDP", Ratio.of(ours, ddp), PYTHON_TARGETS.get(model, 1))
            memory = middle(ours).peak_mib / middle(ddp).peak_mib
            yield at_most(f"{model}'s peak memory in Python against tuned DDP's", memory, 1)

    def command(self) -> Iterator[Verdict]:
        """mlp_mnist_4gpu as pinned against the usual DDP script, from start to exit."""
        starts: dict[str, Callable[[], Measurement]] = {
            "Lockstep": lambda: self.contenders.lockstep(MLP, []),
            "DDP": lambda: self.contenders.peer("ddp", MLP, 4, []),
        }
        ours, ddp = map(middle, interleave("mlp_mnist_4gpu as pinned", starts, max(1, self.repeats // 3)).values())
        ratio = ddp.command_seconds / ours.command_seconds
        yield at_least("mlp_mnist_4gpu, whole command, against DDP", ratio, 10)

    def ordered(self) -> Iterator[Verdict]:
        """The two reductions on 2 and 4 processes."""
        for recipe, processes in itertools.product(self.recipes, (2, 4)):
            title = f"{recipe.name}, {processes} processes"
            placement = [f"--replicas={processes}", f"--processes={processes}"]
            starts = {
                name: self.ours(recipe, *placement, f"--reduction={name}", briefly=True)
                for name in ("ordered", "native")
            }
            results = take_turns(title, starts, self.repeats * (MORE_SHORT_PAIRS if recipe is MLP else 1))
            yield at_least(f"{title}, ordered against native", Ratio.of(*results.values()), 0.95)

    def guards(self) -> Iterator[Verdict]:
        """What --elastic and --audit cost while nothing fails."""
        # An audit of one step in a hundred costs less than a machine drifts, so it is worked out from an audit of all.
        for name, recipe, model, steps in (("resnet18", datasets.RESNET, RESNET18, 6), ("mlp", MLP, RESNET18[1:], 600)):
            if not self.wants(name):
                continue
            flags = [*model, f"--steps-per-epoch={steps}", f"--epochs={1 + TIMED_EPOCHS}"]
            starts = {
                guard: functools.partial(self.contenders.lockstep, recipe, [*flags, guard])
                for guard in ("--elastic", "--no-elastic", "--audit=1")
            }
            elastic, plain, audited = take_turns(name, starts, 2 * self.repeats).values()
            yield at_least(f"{name} with --elastic", Ratio.of(elastic, plain), 0.9 if recipe is MLP else 0.97)
            rarely = Ratio([1 / (0.99 + 0.01 / ratio) for ratio in Ratio.of(audited, plain).by_round])
            yield at_least(f"{name} with --audit=0.01", rarely, 0.98)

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
        results = interleave("mlp, growth", starts, max(1, self.repeats // 3))
        medians = {name: middle(all_) for name, all_ in results.items()}
        shutil.rmtree(tenfold)
        base = medians["2 epochs"]
        for name, data_mib in (("10x the data", added_mib), ("10x the steps", 0)):
            yield at_most(f"{name}: time", medians[name].command_seconds / base.command_seconds, 10)
            # An epoch's order takes some tens of bytes a sample, and the allocator varies by a few MiB.
            grown, allowed = medians[name].peak_mib - base.peak_mib, 1.1 * data_mib + 8
            target = f"<= {allowed:.0f} MiB ({data_mib:.0f} of data)"
            yield Verdict(f"{name}: memory", f"{grown:+.0f} MiB", target, grown <= allowed)

    def frameworks(self) -> Iterator[Verdict]:
        """The adapters against the stock frameworks on the examples, 2 replicas on 2 processes."""
        for name in filter(re.compile(self.peer_names).search, FRAMEWORK_EXAMPLES):
            starts = {side: functools.partial(self.contenders.framework, side, name) for side in ("stock", "lockstep")}
            results = interleave(name, starts, self.repeats)
            yield at_least(f"{name}: speed", Ratio.of(results["lockstep"], results["stock"]), 0.97)
            yield at_most(
                f"{name}: memory", middle(results["lockstep"]).peak_mib / middle(results["stock"]).peak_mib, 1.05
            )

    def sharding(self) -> Iterator[Verdict]:
        """GPT-2 under each value of `shard` against FSDP2, 2 replicas on 2 processes over Gloo."""
        ways = "fsdp2", "parameters", "optimizer", "none"
        starts = {way: functools.partial(self.contenders.large_gpt2, way, "gloo") for way in ways}
        fsdp2, ours, *_ = interleave("GPT-2", starts, self.repeats).values()
        yield at_least("sharded parameters against FSDP2: speed", Ratio.of(ours, fsdp2), 0.95)
        yield at_most("sharded parameters against FSDP2: memory", middle(ours).peak_mib / middle(fsdp2).peak_mib, 1.1)

    def stalls(self) -> Iterator[Verdict]:
        """The mean stall of GPT-2's first three checkpoints of 1.5 GB, against torch.save with fsync."""
        starts = {way: functools.partial(self.contenders.large_gpt2, way) for way in ("checkpoint", "torch.save")}
        results = take_turns("a checkpoint of 1.5 GB", starts, self.repeats)
        rows = [[way, *(f"{1 / one.samples_per_second:.2f}" for one in all_)] for way, all_ in results.items()]
        runs.print_table([["seconds of stall", *(f"round {n + 1}" for n in range(self.repeats))], *rows])
        yield at_least("torch.save's stall against a checkpoint's", Ratio.of(*results.values()), 5)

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


PARTS = {
    part.__name__: part
    for part in (
        Parts.speed,
        Parts.bf16,
        Parts.plugins,
        Parts.threads,
        Parts.python,
        Parts.frameworks,
        Parts.sharding,
        Parts.stalls,
        Parts.command,
        Parts.ordered,
        Parts.guards,
        Parts.kills,
        Parts.growth,
        Parts.abi,
        Parts.limit,
    )
}
