import re
import shutil
from pathlib import Path

from jobs import ROOT, read, succeeds


def test_the_manuals_command_redraws_the_published_chart_from_the_kept_logs():
    shutil.copytree(ROOT / "docs", "docs")
    Path("bazel-bin").symlink_to(ROOT)
    succeeds(
        ["bash", "-ec", re.search(r"(?m)^bazel-bin/tools/lockstep compare(.*\\\n)*.*", read("docs/results.md"))[0]]
    )
    assert read("runs/resnet50-report/loss_by_epoch.svg") == read("docs/resnet50/loss_by_epoch.svg")
