"""The frameworks' examples on their real models, for .ci/full. They need LOCKSTEP_DATA or the internet."""

import os
import signal
import sys
from pathlib import Path

from programs_for_test import Case, digest, jobs, launch, main

CHECKOUT = Path(__file__).resolve().parents[2]
# The processes and the plugin of each run. The first is killed, and the second goes on from its checkpoint.
PLACEMENTS = [(2, "mpi"), (3, "gloo"), (1, "gloo"), (4, "mpi")]
if os.environ.get("TEST_DEVICE") == "cuda":
    PLACEMENTS = [(2, "nccl"), (1, "nccl"), (2, "nccl")]
    os.environ["USE_HUB_KERNELS"] = "0"  # Transformers would download CUDA kernels, which the double can't run.


class PretrainedExamples(Case):
    def assert_one_digest(self, example, *flags):
        def command(placement, out):
            script = [sys.executable, CHECKOUT / "examples/python" / example, *flags, "--steps=4", "--save-every=2"]
            return [*launch(*placement), *script, f"--out={self.folder / out}"]

        killed, resumed, *others = PLACEMENTS
        process = self.start(command(killed, "killed"), log=str(self.folder / "killed.log"))
        self.addCleanup(lambda: print(process.output()[-2000:]))
        process.runs_until(lambda: len(jobs.lines(self.folder, "killed/lockstep/steps.jsonl")) >= 3)
        os.killpg(process.pid, signal.SIGKILL)
        self.finish(process)
        self.assertRegex(self.succeeds(command(resumed, "killed")), "resuming .* after step [24]")
        for number, placement in enumerate(others):
            self.succeeds(command(placement, str(number)))
            self.assertEqual(digest(self.folder / "killed/lockstep"), digest(self.folder / f"{number}/lockstep"))
        print(example, digest(self.folder / "killed/lockstep"))

    def texts(self, count):
        """Short files of whole lines of the licence."""
        lines = [line.strip() for line in (CHECKOUT / "LICENSE").read_text().splitlines() if line.strip()]
        for number in range(count):
            (self.folder / f"{number}.txt").write_text("\n".join(lines[25 * number : 25 * number + 25]))
        return sorted(self.folder.glob("*.txt"))

    def test_trainer(self):
        self.assert_one_digest("trainer_lora.py", *self.texts(4), "--context=24")

    def test_accelerate(self):
        self.assert_one_digest("accelerate_distilbert.py", *self.texts(2), "--batch-size=2")

    def test_lightning(self):
        root = Path(os.environ.get("LOCKSTEP_DATA", self.folder))
        self.succeeds(["lockstep", "fetch", "cifar10", f"--data-dir={root}"])
        self.assert_one_digest("lightning_resnet.py", next(root.rglob("data_batch_1.bin")).parent, "--batch-size=8")


if __name__ == "__main__":
    main()
