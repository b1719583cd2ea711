"""Runs contenders in turn, and compares what they measured with each other and with targets."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

from lockstep_checks import runs
from tools.benchmark.contenders import Measurement

Starts = Mapping[str, Callable[[], Measurement]]
Results = dict[str, list[Measurement]]


@dataclass(frozen=True)
class Verdict:
    what: str
    measured: str
    target: str
    met: bool


@dataclass(frozen=True)
class Ratio:
    """Of two contenders' speeds, in each round. A machine drifts, so a run counts only against its neighbour."""

    by_round: list[float]

    @classmethod
    def of(cls, these: list[Measurement], those: list[Measurement]) -> "Ratio":
        return cls([a.samples_per_second / b.samples_per_second for a, b in zip(these, those, strict=True)])

    def __float__(self) -> float:
        return median(self.by_round)

    def __str__(self) -> str:
        return f"{float(self):.2f}x ({min(self.by_round):.2f} to {max(self.by_round):.2f})"


def at_least(what: str, ratio: float | Ratio, target: float) -> Verdict:
    measured = str(ratio) if isinstance(ratio, Ratio) else f"{ratio:.2f}x"
    return Verdict(what, measured, f">= {target:.3g}x", float(ratio) >= target)


def at_most(what: str, ratio: float, target: float) -> Verdict:
    return Verdict(what, f"{ratio:.2f}x", f"<= {target:g}x", ratio <= target)


def take_turns(title: str, starts: Starts, repeats: int) -> Results:
    """Runs all in turn, `repeats` times and backwards every other time."""
    results: Results = {name: [] for name in starts}
    for repeat in range(repeats):
        print(f"{title}: round {repeat + 1} of {repeats}", file=sys.stderr, flush=True)
        for name in list(starts)[:: -1 if repeat % 2 else 1]:
            results[name].append(starts[name]())
    return results


def middle(all_: list[Measurement]) -> Measurement:
    return Measurement(*(median(values) for values in zip(*(vars(one).values() for one in all_), strict=True)))


def interleave(title: str, starts: Starts, repeats: int) -> Results:
    """Prints and returns what take_turns gives."""
    results = take_turns(title, starts, repeats)
    first = next(iter(results))
    rows = [[title, "samples/s", "spread", f"to {first}", "command, s", "peak MiB"]]
    for name, all_ in results.items():
        speeds, usual = [one.samples_per_second for one in all_], middle(all_)
        speed, ratio = usual.samples_per_second, Ratio.of(all_, results[first])
        spread = f"{(max(speeds) - min(speeds)) / speed:.0%}" if repeats > 1 else "-"
        rows.append([name, f"{speed:,.{2 if speed < 10 else 0}f}", spread, f"{float(ratio):.2f}x"])
        rows[-1] += [f"{usual.command_seconds:.1f}", f"{usual.peak_mib:,.0f}"]
    runs.print_table(rows, right_aligned=range(1, 6))
    return results
