"""The checks of Python programs. Each returns what it found, or raises."""

import os
import re
import shutil

from lockstep_checks import runs
from lockstep_checks.host import CheckError, Host, NotRun, require_same


def same_gpt2(host: Host, *flags: str) -> str:
    """One run is on 1 process. The other is on 2, is killed in its middle, and is started again."""
    alone, killed = host.new_run(), host.new_run()

    def train(processes: int, *more: str) -> str:
        run = alone if processes == 1 else killed
        program = host.python("small_runs", "train", f"--out={run.folder}", *flags, *more)
        # With one cache, the second run would get the kernels that the first has chosen.
        cache = f"{run.folder}-compiled"
        return host.run([*host.launch(processes, host.plugin), *program], TORCHINDUCTOR_CACHE_DIR=cache).output

    train(1)
    try:
        train(2, "--kill")
        raise CheckError(f"{killed.folder} finished, though one of its ranks was killed.")
    except runs.RunError as error:
        if not re.search("rank 1 .*died", error.output):
            raise
    if not re.search(r"resuming .* after step [1-9]", train(2)):
        raise CheckError(f"{killed.folder} did not go on from a checkpoint.")
    return require_same(alone, killed)


def compile_flag(host: Host) -> str:
    compiler = os.environ.get("CC", "gcc") if host.gpus else os.environ.get("CXX", "g++")
    if host.options.compiler == "inductor" and shutil.which(compiler) is None:
        raise NotRun(f"torch.compile needs {compiler}")
    return f"--compile={host.options.compiler}"


def gpt2(host: Host) -> str:
    """A small GPT-2 with dropout and varying lengths has the same bits on 1 and 2 processes, across a kill."""
    return same_gpt2(host)


def gpt2_bf16(host: Host) -> str:
    """So does it in bf16."""
    host.need_bf16()
    return same_gpt2(host, "--bf16")


def compiled_gpt2(host: Host) -> str:
    """The small GPT-2 keeps its bits under torch.compile."""
    return f"{host.options.compiler}, {same_gpt2(host, compile_flag(host))}"


def compiled_gpt2_bf16(host: Host) -> str:
    """The small GPT-2 keeps its bits under torch.compile in bf16."""
    host.need_bf16()
    return f"{host.options.compiler}, {same_gpt2(host, compile_flag(host), '--bf16')}"


def elastic(host: Host) -> str:
    """An elastic run that loses a worker and gains another ends in the bits of one process."""
    alone, restless = host.new_run(), host.new_run()
    host.run(host.python("small_runs", "train", f"--out={alone.folder}", "--epochs=4"))
    program = host.python("small_runs", "train", f"--out={restless.folder}", "--epochs=4", "--kill", "--await-newcomer")
    host.run([*host.launch(2, host.plugin, "--elastic", "--max-restarts=1"), *program])
    changes = restless.folder / "changes.jsonl"
    events = [change["event"] for change in runs.json_lines(changes.read_text())]
    if events != ["died", "joined"]:
        raise CheckError(f"{changes} has the events {events}, where one worker should die and one join.")
    return require_same(alone, restless)


def ddp_script(host: Host) -> str:
    """A DDP script over the back end follows one process, and gives the same bits over two plugins."""
    plugins = (host.plugin, "gloo" if host.gpus else "mpi")
    outputs = [host.run([*host.launch(2, comm), *host.python("small_runs", "ddp")]).output for comm in plugins]
    digests = re.findall(r"weights ([0-9a-f]{64})", "".join(outputs))
    if len(digests) != 4 or len(set(digests)) != 1:
        raise CheckError(f"the two ranks over {' and '.join(plugins)} ended in the weights {digests}.")
    return f"{' and '.join(plugins)}, weights {digests[0][:12]}"
