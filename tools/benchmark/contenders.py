"""Starts Lockstep, PyTorch DDP, Horovod and JAX on a recipe."""

import functools
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from lockstep_checks import runs
from lockstep_checks.datasets import MLP, RESNET, Recipe

# A module that is run from Bazel's runfiles keeps their path.
RUNFILES = Path(__file__).parents[2]
LOCKSTEP = RUNFILES / "tools/lockstep"
NEWEST_TORCH = "2.16.0"  # On PyPI.
# Each with its batch size, and the steps to take.
FRAMEWORK_EXAMPLES = {
    "transformers": ("trainer_lora.py", 2, 11),
    "accelerate": ("accelerate_distilbert.py", 8, 11),
    "lightning": ("lightning_resnet.py", 32, 33),
}
PEER_VARIABLES = {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore", "GLOO_SOCKET_IFNAME": "lo"}


@dataclass(frozen=True)
class Measurement:
    samples_per_second: float
    command_seconds: float
    peak_mib: float


@functools.cache
def install(script: str, what: object) -> Path:
    """Runs one of the checkout's installers, which print where the result is."""
    checkout = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"])
    return Path(runs.run([checkout / script, what]).output.splitlines()[-1])


def prefix_of(lock: str) -> Path:
    locks = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"], "third_party/locks")
    return install("third_party/conda/install", locks / f"{lock}.lock")


def compiler_variables() -> dict[str, str]:
    """For torch.compile. What it builds is kept, as that takes minutes."""
    compiler = prefix_of("base") / "bin/x86_64-conda-linux-gnu-g++"
    return {"CXX": str(compiler), "TORCHINDUCTOR_CACHE_DIR": str(Path(os.environ["LOCKSTEP_CACHE"], "inductor"))}


@dataclass(frozen=True)
class Contenders:
    data_root: Path
    scratch: Path

    def data(self, recipe: Recipe) -> Path:
        if recipe.find_data(self.data_root) is None:
            runs.run([LOCKSTEP, "fetch", recipe.dataset, f"--data-dir={self.data_root}"])
        folder = recipe.find_data(self.data_root)
        if folder is None:
            raise runs.RunError(
                f"the peers read only unpacked files, and {self.data_root} has no {recipe.first_file}.\n"
                "Unpack them, or name an empty folder with --data-dir, and they are downloaded."
            )
        return folder

    def train(self, recipe: Recipe, data: Path | None = None) -> runs.Command:
        experiment = RUNFILES / "experiments" / recipe.experiment
        return [LOCKSTEP, "train", experiment, *recipe.flags, "--device=cpu", f"--data-dir={data or self.data(recipe)}"]

    def lockstep(self, recipe: Recipe, flags: runs.Command, data: Path | None = None) -> Measurement:
        out = self.scratch / "run"
        finished = runs.run([*self.train(recipe, data), f"--out={out}", *flags])
        speed = runs.samples_per_second(runs.read_epochs(out))
        shutil.rmtree(out)
        return Measurement(speed, finished.seconds, finished.peak_mib)

    def peer(self, framework: str, recipe: Recipe, processes: int, flags: runs.Command) -> Measurement:
        """`framework` is ddp, horovod, or newest for the DDP of PyPI's newest torch."""
        if framework == "ddp":
            launcher = runs.torchrun(sys.executable, processes)
        elif framework == "newest":
            launcher, framework = runs.torchrun(install("tools/gpu/wheel_python", NEWEST_TORCH), processes), "ddp"
        else:
            programs = prefix_of("horovod") / "bin"
            launcher = [programs / "mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-n", processes]
            launcher.append(programs / "python")
        script = ["-m", "lockstep_checks.peer", framework, recipe.name, f"--data={self.data(recipe)}", *flags]
        finished = runs.run([*launcher, *script], PEER_VARIABLES | compiler_variables())
        speed = runs.samples_per_second(runs.json_lines(finished.output))
        return Measurement(speed, finished.seconds, finished.peak_mib)

    def jax(self, devices: int, epochs: int) -> Measurement:
        script = ["-m", "tools.benchmark.jax_peer", f"--data={self.data(MLP)}", f"--devices={devices}"]
        finished = runs.run([prefix_of("jax.pip") / "bin/python", *script, f"--epochs={epochs}"])
        speed = runs.samples_per_second(runs.json_lines(finished.output))
        return Measurement(speed, finished.seconds, finished.peak_mib)

    def limit(self, recipe: Recipe) -> Measurement:
        command = [*runs.torchrun(sys.executable, 2), "-m", "tools.benchmark.arithmetic", recipe.name]
        finished = runs.run(command, PEER_VARIABLES)
        found = runs.json_lines(finished.output)[0]
        return Measurement(2 * found["flops_per_core"] / found["flops_per_sample"], finished.seconds, finished.peak_mib)

    def python_model(self, framework: str, model: str, recipe: Recipe, flags: runs.Command) -> Measurement:
        python, out = prefix_of("pretrained") / "bin/python", self.scratch / "run"
        if not (RUNFILES / "python/lockstep").exists():
            raise runs.RunError("the Python models need the locked LibTorch for the CPU.\nRun with --config=cpu.")
        ours = [LOCKSTEP, "launch", "--nproc-per-node=2", "--", python]
        script = [
            "-m",
            "tools.benchmark.python_models",
            framework,
            model,
            f"--data={self.data(recipe)}",
            f"--out={out}",
        ]
        command = [*(runs.torchrun(python, 2) if framework == "ddp" else ours), *script, *flags]
        finished = runs.run(command, PEER_VARIABLES)
        shutil.rmtree(out, ignore_errors=True)
        speed = runs.samples_per_second(runs.json_lines(finished.output))
        return Measurement(speed, finished.seconds, finished.peak_mib)

    def large_gpt2(self, what: str, comm: str = "auto") -> Measurement:
        """For a checkpoint, `samples_per_second` is 1 over the seconds that it stalls."""
        out = self.scratch / "run"
        script = ["-m", "tools.benchmark.large_gpt2", what, f"--out={out}"]
        finished = runs.run([*runs.torchrun(sys.executable, 2), *script], PEER_VARIABLES | {"LOCKSTEP_COMM": comm})
        shutil.rmtree(out, ignore_errors=True)
        figure = runs.json_lines(finished.output)[0]["figure"]
        return Measurement(
            1 / figure if what in ("checkpoint", "torch.save") else figure, finished.seconds, finished.peak_mib
        )

    def framework(self, side: str, framework: str) -> Measurement:
        """`side` is lockstep or stock. The examples take the manual as their text."""
        checkout, out = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"]), self.scratch / "run"
        texts = sorted(checkout.glob("docs/*.md"))
        example, batch_size, steps = FRAMEWORK_EXAMPLES[framework]
        data = [self.data(RESNET)] if framework == "lightning" else texts[:4]
        python = prefix_of("frameworks.pip") / "bin/python"
        script = ["-m", "tools.benchmark.framework_example", side, framework, checkout / "examples/python" / example]
        flags = [f"--out={out}", f"--steps={steps}", f"--save-every={steps}"]
        finished = runs.run([*runs.torchrun(python, 2), *script, *data, *flags], PEER_VARIABLES)
        shutil.rmtree(out)
        (speed,) = re.findall(r'"steps_per_second": ([\d.e+-]+)', finished.output)
        return Measurement(2 * batch_size * float(speed), finished.seconds, finished.peak_mib)
