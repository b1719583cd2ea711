"""Which releases of the frameworks the adapters serve. The wheel's extras are made from this table."""

import importlib.metadata
import re

# The oldest release that is tested, and the first that is expected to break the adapter.
SERVED = {"accelerate": ("1.12", "2"), "lightning": ("2.6", "3"), "transformers": ("4.57", "6")}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def require(framework: str) -> None:
    oldest, beyond = SERVED[framework]
    advice = f"Install it with: pip install '{framework}>={oldest},<{beyond}'"
    try:
        version = importlib.metadata.version(framework)
    except importlib.metadata.PackageNotFoundError:
        raise ImportError(f"Lockstep's adapter needs {framework}, which is not installed.\n{advice}") from None
    if not _numbers(oldest) <= _numbers(version) < _numbers(beyond):
        raise ImportError(f"Lockstep's adapter can't serve {framework} {version}.\n{advice}")
