"""Finds the native build that suits the installed torch, and is the `lockstep` command.

It lies outside the package so that the command starts without importing torch.
"""

import importlib.util
import os
import runpy
import signal
import sys
from pathlib import Path

BUILDS = Path(__file__).parent / "lockstep/builds"


def torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise ImportError("Lockstep needs PyTorch, which this Python does not have.\nInstall it: pip install torch")
    return Path(spec.origin).parent


def build_name(torch: Path, cpu_only: bool = False) -> str:
    """Such as torch-2.11.0-cu13. LibTorch's C++ interface holds for one release only."""
    facts = runpy.run_path(str(torch / "version.py"))
    device = "cpu" if cpu_only or facts["cuda"] is None else "cu" + facts["cuda"].partition(".")[0]
    return f"torch-{facts['__version__'].partition('+')[0]}-{device}"


def find_build() -> Path:
    name = build_name(torch_folder())
    if (BUILDS / name).is_dir():
        return BUILDS / name
    present = ", ".join(sorted(build.name for build in BUILDS.glob("torch-*"))) or "no torch"
    raise ImportError(
        f"this Lockstep was built for {present}, and this Python has {name}.\n"
        "Install one of those versions of torch, or build Lockstep for yours, which takes torch 2.10 or later:\n"
        "  pip install --force-reinstall --no-deps --no-build-isolation LOCKSTEP_CHECKOUT"
    )


def library_path() -> str:
    """The LD_LIBRARY_PATH under which the build's programs find LibTorch."""
    libraries = (torch_folder() / "lib/libtorch_cpu.so").resolve().parent
    return ":".join(filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")]))


def main() -> None:
    try:
        command = find_build() / "bin/lockstep"
    except ImportError as error:
        sys.exit(f"error: {error}")
    if sys.argv[1:2] == ["doctor"] and "--full" in sys.argv:
        from lockstep_checks import main as checks

        checks.main([word for word in sys.argv[2:] if word != "--full"])
    os.environ["LD_LIBRARY_PATH"] = library_path()
    _become(command)


def mpirun() -> None:
    _become(BUILDS / "runtime/bin/mpirun")


def _become(program: Path) -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])
