"""Builds the wheel, for pip as its build back end, and for `tools/bazel run //python:wheel`.

It needs only Python's own library, as pip installs nothing for it under --no-build-isolation.
"""

import argparse
import base64
import contextlib
import csv
import hashlib
import importlib.util
import io
import os
import runpy
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from native import CHECKOUT, add_builds, cache_folder, find_builds, install_torch, source_version

TORCH_VERSIONS = ["2.10.0", "2.11.0", "2.16.0"]
TAG = "py3-none-manylinux_2_28_x86_64"
METADATA = """\
Metadata-Version: 2.4
Name: lockstep
Version: {version}
Summary: Data-parallel training with the same bits on any plugin, on any number of processes, across any restart
License-Expression: Apache-2.0
Requires-Python: >=3.10
Requires-Dist: torch
{extras}\
Description-Content-Type: text/markdown

"""
ENTRY_POINTS = """\
[console_scripts]
lockstep = _lockstep_build:main
lockstep-mpirun = _lockstep_build:mpirun

[torch.distributed.backends]
lockstep = lockstep._backend:register
"""


def files_below(folder: Path, prefix: str, pattern: str = "*") -> dict[str, Path]:
    return {f"{prefix}/{file.relative_to(folder)}": file for file in sorted(folder.rglob(pattern)) if file.is_file()}


def write_archive(path: Path, files: Mapping[str, Path | str], record_name: str) -> None:
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(path, "w") as archive:

        def add(name: str, content: bytes, executable: bool) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if executable else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=9)

        for name, source in files.items():
            content = source.encode() if isinstance(source, str) else source.read_bytes()
            add(name, content, isinstance(source, Path) and bool(source.stat().st_mode & 0o100))
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            rows.writerow([name, f"sha256={digest}", len(content)])
        rows.writerow([record_name, "", ""])
        add(record_name, record.getvalue().encode(), executable=False)


def metadata(version: str) -> dict[str, str]:
    served = runpy.run_path(str(CHECKOUT / "python/lockstep/_adapters/versions.py"))["SERVED"]
    extras = ""
    for extra in served:
        extras += f"Provides-Extra: {extra}\n"
        for name in [extra, "accelerate"] if extra == "transformers" else [extra]:
            extras += f"Requires-Dist: {name}>={served[name][0]},<{served[name][1]}; extra == '{extra}'\n"
    return {
        "METADATA": METADATA.format(version=version, extras=extras) + (CHECKOUT / "README.md").read_text("utf-8"),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: lockstep\nRoot-Is-Purelib: false\nTag: {TAG}\n",
        "entry_points.txt": ENTRY_POINTS,
    }


def make_wheel(out: Path, torches: list[Path], cpu_too: bool) -> Path:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="wheel.", dir=cache_folder()) as temporary:  # /tmp may have no room.
        scratch, package = Path(temporary), CHECKOUT / "python"
        version = source_version()
        add_builds(scratch, find_builds(torches, cpu_too))
        info = f"lockstep-{version}.dist-info"
        files: dict[str, Path | str] = {
            "_lockstep_build.py": package / "_lockstep_build.py",
            "lockstep/py.typed": "",
            **files_below(package / "lockstep", "lockstep", "*.py"),
            **files_below(package / "lockstep_checks", "lockstep_checks", "*.py"),
            **files_below(scratch / "builds", "lockstep/builds"),
            **files_below(scratch / "licenses", f"{info}/licenses"),
            **{f"{info}/{name}": text for name, text in metadata(version).items()},
        }
        wheel = out / f"lockstep-{version}-{TAG}.whl"
        write_archive(wheel.with_suffix(".part"), files, f"{info}/RECORD")
    return wheel.with_suffix(".part").replace(wheel)


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    """Without this, pip would build the whole wheel while it says that it prepares the metadata."""
    version = source_version()
    info = Path(metadata_directory, f"lockstep-{version}.dist-info")
    info.mkdir()
    for name, text in metadata(version).items():
        (info / name).write_text(text, "utf-8")
    return info.name


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    """For the torch that pip lets it see, or else for all in TORCH_VERSIONS."""
    # pip hides a build's output, and this one takes many minutes. Bazel shows its progress on its standard error.
    with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
        os.dup2(terminal.fileno(), sys.stderr.fileno())
    spec = importlib.util.find_spec("torch")
    own = [Path(spec.origin).parent] if spec is not None and spec.origin is not None else []
    torches = own or [install_torch(version) for version in TORCH_VERSIONS]
    return make_wheel(Path(wheel_directory), torches, cpu_too=not own).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise SystemExit("error: Lockstep has no source distribution.\nInstall from a checkout, or build the wheel.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bazel run //python:wheel --", description="Builds the Python wheel.")
    parser.add_argument("--out", type=Path, default=Path(), metavar="FOLDER", help="[the current one]")
    listed = " ".join(TORCH_VERSIONS)
    parser.add_argument("--torch", nargs="+", action="extend", metavar="VERSION", help=f"from PyPI [{listed}]")
    arguments = parser.parse_args()
    out = arguments.out.expanduser()
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # Fails now, and not after the builds.
    wheel = make_wheel(out, [install_torch(version) for version in arguments.torch or TORCH_VERSIONS], cpu_too=True)
    print(f"Wrote {wheel.absolute()}, {wheel.stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
