"""Gives each pytest case a current folder of its own, and ends the jobs that it leaves."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from jobs import Job


@pytest.fixture(scope="session", autouse=True)
def folder_of_shared_fixtures(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("shared"))
        yield


@pytest.fixture(autouse=True)
def folder_of_the_case(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.chdir(tmp_path)
    yield
    for job in list(Job.started):
        job.end()
        if job.log:  # pytest shows this if the case has failed.
            print(f"The end of {job.log.name}:", *job.output().splitlines()[-20:], sep="\n  ")
