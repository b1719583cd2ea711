"""Times Lockstep's deterministic kernels beside DDP on PyTorch's default ones, with a process for each GPU."""

import sys

from lockstep_checks import datasets, runs
from lockstep_checks.command_checks import data_of, timed_steps
from lockstep_checks.host import Host, Missed, NotRun
from lockstep_checks.python_checks import compile_flag

MOST_EXTRA_TIME_FOR_GPT2 = 0.10
LEAST_RATIO_FOR_RESNET50 = 2.0
PLAIN_PEERS = {"stock DDP": ["--stock"], "tuned DDP": ["--tuned"]}


def processes_of(host: Host) -> int:
    return min(4, max(1, host.gpus))


def time_peer(host: Host, module: str, *arguments: object) -> float:
    launcher = [*runs.torchrun(sys.executable, processes_of(host)), "--no-python"]
    return runs.samples_per_second(runs.json_lines(host.run([*launcher, *host.python(module, *arguments)]).output))


def judge(host: Host, figures: str, met: bool, target: str) -> str:
    if host.tiny:
        return figures
    if not met:
        raise Missed(f"{figures}; the target is {target}")
    return f"{figures}; meets the target of {target}"


def speed_gpt2(host: Host) -> str:
    """Times GPT-2 small in bf16 beside tuned DDP. The target is at most 10% more time a step."""
    host.need_bf16()
    processes, run, size = processes_of(host), host.new_run(), ["--tiny"] if host.tiny else []
    program = host.python("timed_gpt2", "lockstep", f"--out={run.folder}", *size)
    host.run([*host.launch(processes, host.plugin), *program])
    ours = runs.samples_per_second(runs.read_epochs(run.folder))
    figures = f"samples/s on {processes}: Lockstep {ours:,.1f}"
    if not host.options.peers:
        return figures
    extra = (theirs := time_peer(host, "timed_gpt2", "ddp", *size)) / ours - 1
    figures += f", tuned DDP {theirs:,.1f}, so {extra:+.0%} time a step"
    return judge(host, figures, extra <= MOST_EXTRA_TIME_FOR_GPT2, f"{MOST_EXTRA_TIME_FOR_GPT2:+.0%}")


def time_recipe(host: Host, recipe: datasets.Recipe, peers: dict[str, list[str]]) -> tuple[str, float]:
    """The figures, and the ratio of Lockstep's last one to the fastest peer's, which is 0 without peers."""
    data, processes = data_of(host, recipe), processes_of(host)
    length = [f"--epochs={2 if host.tiny else 3}", f"--steps-per-epoch={timed_steps(host, recipe)}"]
    ours = [recipe.experiment, *length, f"--replicas={processes}", f"--data-dir={data}", "--no-eval"]
    figures, fastest_peer, ratio = [], 0.0, 0.0
    try:
        for name, flags in peers.items() if host.options.peers else ():
            speed = time_peer(host, "peer", "ddp", recipe.name, f"--data={data}", *length, *flags)
            fastest_peer = max(fastest_peer, speed)
            figures.append(f"{name} {speed:,.0f}")
        for name, flags in [("Lockstep", []), ("with the graph", ["--cuda-graph"])][: 2 if host.gpus else 1]:
            speed = runs.samples_per_second(runs.read_epochs(host.train(ours + flags, processes).folder))
            ratio = speed / fastest_peer if fastest_peer else 0
            figures.append(f"{name} {speed:,.0f}" + (f" ({ratio:.2f}x)" if ratio else ""))
    except runs.RunError as error:
        raise runs.RunError(", ".join([*figures, f"but then {error}"]) if figures else str(error)) from error
    return f"samples/s on {processes}: {', '.join(figures)}", ratio


def speed_resnet50(host: Host) -> str:
    """Times resnet50_4gpu in fp32 beside stock and tuned DDP. With the graph, the target is twice their speed."""
    figures, ratio = time_recipe(host, datasets.RESNET, PLAIN_PEERS)
    return (
        judge(host, figures, ratio >= LEAST_RATIO_FOR_RESNET50, f"{LEAST_RATIO_FOR_RESNET50:.0f}x")
        if ratio
        else figures
    )


def speed_mlp(host: Host) -> str:
    """Times the MLP likewise."""
    return time_recipe(host, datasets.MLP, PLAIN_PEERS)[0]


def beside_compiled(host: Host, recipe: datasets.Recipe) -> str:
    if not host.options.peers:
        raise NotRun("it needs the peers")
    compile_flag(host)
    return time_recipe(host, recipe, {"compiled DDP": ["--tuned", "--compile"]})[0]


def compiled_mlp(host: Host) -> str:
    """Times the MLP beside tuned DDP under torch.compile."""
    return beside_compiled(host, datasets.MLP)


def compiled_resnet50(host: Host) -> str:
    """Times resnet50_4gpu likewise."""
    return beside_compiled(host, datasets.RESNET)
