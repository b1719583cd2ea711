"""The wheel's native files: a build for each torch, and one runtime folder that all of them share."""

import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD_FILES = [
    "bin/lockstep",
    "bin/lockstep-conformance",
    "lib/libbinding.so",
    "lib/lockstep/*.so",
    "share/lockstep/experiments/*",
]
# A process has one MPI, whoever loads it. Every other library gets a name of its own, so that it neither replaces nor
# is replaced by one that Python has loaded.
SHARED_NAMES = ("libmpi.", "libpmix.", "libopen-pal.")
# torch brings these, and loads them from its own folders.
TORCHS_OWN = ("libgomp", "libomp", "libcudart", "libnccl")


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def source_version() -> str:
    """What `lockstep --version` will print."""
    (release,) = re.findall(r'kVersion\[\] = "(.*)"', (CHECKOUT / "base/version.h").read_text())
    stamp = subprocess.run(["tools/stamp"], check=True, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True)
    return f"{release}+{stamp.stdout.split()[1]}"


def cache_folder() -> Path:
    script = 'source "$0" && echo "$LOCKSTEP_CACHE"'
    return Path(output_of("bash", "-c", script, CHECKOUT / "third_party/conda/lib.sh"))


def install_torch(version: str) -> Path:
    environment = Path(output_of(CHECKOUT / "tools/gpu/wheel_python", version)).parents[1]
    return next(environment.glob("lib/python*/site-packages/torch"))


def find_builds(torches: list[Path], cpu_too: bool) -> dict[str, Path]:
    """The torch folder for each build's name. One for CUDA also serves to build for its version without CUDA."""
    name_of = runpy.run_path(str(CHECKOUT / "python/_lockstep_build.py"))["build_name"]
    return {name_of(torch, cpu_only): torch for torch in torches for cpu_only in (False, cpu_too)}


def install(name: str, torch: Path, folder: Path) -> None:
    # An output base of its own leaves the checkout's bazel-bin as it is.
    bazel = [str(CHECKOUT / "tools/bazel"), f"--output_base={cache_folder()}/bazel/wheel", "--max_idle_secs=30"]
    config = "--config=cpu" if name.endswith("-cpu") else "--config=cuda"
    command = [*bazel, "run", config, "--symlink_prefix=/", "//python/distribution:installation", "--", str(folder)]
    print(f"Building for {name}", flush=True)
    subprocess.run(command, check=True, cwd=CHECKOUT, env=os.environ | {"LIBTORCH_ROOT": str(torch)})


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def add_runtime(source: Path, runtime: Path, patchelf: Path) -> dict[str, str]:
    """Copies without links, which a wheel can't hold. Returns each library's new name by its old ones."""
    names = {}
    for file in filter(Path.is_file, source.rglob("*")):
        if file.parent != source / "lib":
            copy(file, runtime / file.relative_to(source))
        elif file.name.startswith(TORCHS_OWN):
            raise SystemExit(f"error: the build needs a {file.name} that does not come with torch.")
        elif not file.name.startswith("libgcc_s"):  # Only one unwinder may run in a process.
            soname = output_of(patchelf, "--print-soname", file) or file.name
            names[file.name] = soname if soname.startswith(SHARED_NAMES) else soname.replace(".so", "-lockstep.so", 1)
            copy(file, runtime / "lib" / names[file.name])
    return names


def drop_icu_data(runtime: Path, tools: Path) -> None:
    """ICU decodes Unicode's own encodings without its 33 MB of tables, but needs their symbol."""
    (library,) = runtime.glob("lib/libicudata*")
    symbol = f"const char icudt{library.suffix[1:]}_dat[64] = {{0}};"
    compiler = [str(tools / "x86_64-conda-linux-gnu-gcc"), "-shared", "-fPIC", "-x", "c", "-", "-o", str(library)]
    subprocess.run(compiler, input=symbol, text=True, check=True)


def relink(file: Path, runtime: Path, names: dict[str, str], tools: Path) -> None:
    subprocess.run([tools / "x86_64-conda-linux-gnu-strip", "--strip-unneeded", file], check=True)
    edits = ["--set-soname", file.name] if file.parent == runtime / "lib" else []
    needs = output_of(tools / "patchelf", "--print-needed", file).split()
    for needed in needs:
        if needed in names:
            edits += ["--replace-needed", needed, names[needed]]
        elif needed.startswith(TORCHS_OWN) and not file.name.startswith("liblockstep_nccl"):
            # A plugin does not see what LibTorch has loaded, unless it names it.
            edits += ["--remove-needed", needed]
    output_of(tools / "patchelf", *edits, file)
    if "libstdc++.so.6" in needs:
        # Exceptions and streams cross into LibTorch, so the libstdc++ that it loads comes first. Ours is newer, and
        # supplies only what that one lacks.
        output_of(tools / "patchelf", "--add-needed", "libstdc++.so.6", file)
    rpath = "$ORIGIN/" + os.path.relpath(runtime / "lib", file.parent)
    output_of(tools / "patchelf", "--force-rpath", "--set-rpath", rpath, file)


def add_builds(scratch: Path, builds: dict[str, Path]) -> None:
    """Fills the folders `builds` and `licenses` of `scratch`."""
    third_party = CHECKOUT / "third_party"
    tools = Path(output_of(third_party / "conda/install", third_party / "locks/base.lock")) / "bin"
    runtime = scratch / "builds/runtime"
    names: dict[str, str] = {}
    for name, torch in builds.items():
        tree = scratch / name
        install(name, torch, tree)
        for file in (file for pattern in BUILD_FILES for file in tree.glob(pattern)):
            copy(file, scratch / "builds" / name / file.relative_to(tree))
        names |= add_runtime(tree / "lib/lockstep/runtime", runtime, tools / "patchelf")
        shutil.copytree(tree / "share/doc/lockstep/licenses", scratch / "licenses", dirs_exist_ok=True)
        shutil.rmtree(tree)
    drop_icu_data(runtime, tools)
    for file in (scratch / "builds").rglob("*"):
        if file.is_file() and is_elf(file):
            relink(file, runtime, names, tools)
    for licence in ("LICENSE", "NOTICE"):
        copy(CHECKOUT / licence, scratch / "licenses" / licence)
