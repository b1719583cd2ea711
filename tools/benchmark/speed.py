"""The parts of the benchmark that time whole recipes: against the peers, the arithmetic limit and other settings."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lockstep_checks import runs
from lockstep_checks.datasets import MLP, RESNET, Recipe
from tools.benchmark.contenders import NEWEST_TORCH, Contenders, Measurement
from tools.benchmark.rounds import Ratio, Results, Verdict, at_least, at_most, interleave, middle

Start = Callable[[], Measurement]

USUAL_DDP, LIMIT = "DDP", "the arithmetic limit"
# The framework, as Contenders.peer takes it, and the flags.
USUAL_PEERS = {USUAL_DDP: ("ddp", []), "Horovod": ("horovod", []), "Horovod, tuned": ("horovod", ["--tuned"])}
STRONG_PEERS = {
    f"{name}, {how}": (framework, flags)
    for name, framework in (("DDP", "ddp"), (f"DDP {NEWEST_TORCH}", "newest"))
    for how, flags in (("tuned", ["--tuned"]), ("compiled", ["--tuned", "--compile"]))
}
FINALISTS = 2
SPEEDUP_TARGETS = {"mlp": 1.3, "resnet50": 3, "resnet18": 1.5}
# Besides the warm-up. With more steps or epochs for Lockstep, each run is timed for about as long.
TIMED_EPOCHS = {"mlp": 3, "resnet50": 4, "resnet18": 2}


def has_bf16() -> bool:
    return re.search(r"\b(avx512|amx)_bf16\b", Path("/proc/cpuinfo").read_text()) is not None


def against_fastest(results: Results, ours: str, others: list[str]) -> Ratio:
    return min((Ratio.of(results[ours], results[name]) for name in others), key=float)


@dataclass
class Speed:
    contenders: Contenders
    recipes: list[Recipe]
    repeats: int
    steps: dict[str, int]  # In an epoch, by recipe.
    peer_names: str  # A regular expression.

    def ours(self, recipe: Recipe, *flags: str, briefly: bool = False) -> Start:
        timed, steps = TIMED_EPOCHS[recipe.name], self.steps[recipe.name]
        if recipe is MLP:
            epochs = 1 + timed * (1 if briefly else 8)
        else:  # Each epoch ends in a checkpoint, which a real run writes once in hundreds of steps.
            epochs, steps = 2, steps * timed * (1 if briefly else 3)
        usual = [f"--epochs={epochs}", f"--steps-per-epoch={steps}", "--no-eval", "--replicas=2", "--processes=2"]
        return functools.partial(self.contenders.lockstep, recipe, [*usual, *flags])

    def peers(self, recipe: Recipe, peers: dict[str, tuple[str, list[str]]], *more: str) -> dict[str, Start]:
        length = [f"--epochs={1 + TIMED_EPOCHS[recipe.name]}", f"--steps-per-epoch={self.steps[recipe.name]}"]
        return {
            name: functools.partial(self.contenders.peer, framework, recipe, 2, [*length, *flags, *more])
            for name, (framework, flags) in peers.items()
        }

    def finalists(self, title: str, peers: dict[str, Start]) -> tuple[dict[str, Start], Results]:
        """Runs each peer once, as most are too slow to be worth more. Returns the fastest, and what all measured."""
        peers = {name: start for name, start in peers.items() if re.search(self.peer_names, name)}
        if not peers:
            raise runs.RunError(f"--peers names none of those for {title}.")
        once = interleave(f"{title}, each peer once", peers, 1)
        fastest = sorted(peers, key=lambda name: -once[name][0].samples_per_second)[:FINALISTS]
        return {name: peers[name] for name in fastest}, once

    def speed(self) -> Iterator[Verdict]:
        """Lockstep, its fastest peers and the arithmetic limit, 2 replicas on 2 processes."""
        for recipe in self.recipes:
            peers = self.peers(recipe, USUAL_PEERS | STRONG_PEERS)
            # On ResNet-50, JAX has a third of DDP's speed.
            for devices in (1, 2) if recipe is MLP else ():
                peers[f"JAX on {devices}"] = functools.partial(
                    self.contenders.jax, devices, 1 + 3 * TIMED_EPOCHS["mlp"]
                )
            peers, once = self.finalists(recipe.name, peers)
            limit = functools.partial(self.contenders.limit, recipe)
            results = interleave(recipe.name, {LIMIT: limit, "Lockstep": self.ours(recipe), **peers}, self.repeats)
            ratio = against_fastest(results, "Lockstep", list(peers))
            yield at_least(f"{recipe.name} against the fastest peer", ratio, SPEEDUP_TARGETS[recipe.name])
            if recipe is not MLP and USUAL_DDP in once:
                memory = middle(results["Lockstep"]).peak_mib / once[USUAL_DDP][0].peak_mib
                yield at_most(f"{recipe.name}'s peak memory against DDP's", memory, 1)

    def limit(self) -> Iterator[Verdict]:
        """The speed that two cores would reach if a step were one large matmul."""
        for recipe in self.recipes:
            starts: dict[str, Start] = {
                LIMIT: functools.partial(self.contenders.limit, recipe),
                "Lockstep": self.ours(recipe),
            }
            interleave(recipe.name, starts, 1)
        yield from ()

    def bf16(self) -> Iterator[Verdict]:
        """ResNet-50 in bf16, against fp32 and against DDP under autocast."""
        if not has_bf16():
            print("\nThis CPU has no bf16 instructions, so bf16 is not timed.", flush=True)
            return
        peers, _ = self.finalists("resnet50 in bf16", self.peers(RESNET, STRONG_PEERS, "--bf16"))
        ours = {"Lockstep, fp32": self.ours(RESNET), "Lockstep": self.ours(RESNET, "--precision=bf16")}
        results = interleave("resnet50 in bf16", ours | peers, self.repeats)
        yield at_least("resnet50 in bf16 against fp32", against_fastest(results, "Lockstep", ["Lockstep, fp32"]), 1.4)
        yield at_least("resnet50 in bf16 against DDP's", against_fastest(results, "Lockstep", list(peers)), 2)

    def plugins(self) -> Iterator[Verdict]:
        """The plugin that `auto` picks, which is shm on one host, against MPI and Gloo."""
        for recipe in self.recipes:
            starts = {comm: self.ours(recipe, f"--comm={comm}", briefly=True) for comm in ("auto", "mpi", "gloo")}
            results = interleave(f"{recipe.name}, plugins", starts, self.repeats)
            for other in ("mpi", "gloo"):
                yield at_least(f"{recipe.name}, auto against {other}", against_fastest(results, "auto", [other]), 0.95)

    def threads(self) -> Iterator[Verdict]:
        """4 replicas on 1 process of 2 threads, against 2 processes of 1."""
        for recipe in self.recipes:
            start = functools.partial(self.ours, recipe, "--replicas=4", briefly=recipe is not MLP)
            starts = {"2 threads": start("--processes=1", "--threads=2"), "2 processes": start()}
            results = interleave(f"{recipe.name}, 4 replicas", starts, self.repeats)
            yield at_least(f"{recipe.name}, threads against processes", Ratio.of(*results.values()), 0.95)
