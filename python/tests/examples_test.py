"""The DDP and Horovod examples give the losses of `lockstep train`, and of the real DDP with its name put back."""

import json
import re
import sys
from pathlib import Path

import torch

from programs_for_test import Case, free_port, launch, main

EXAMPLES = Path("examples/python")


def losses(output):
    return [float(loss) for loss in re.findall(r"epoch \d+ loss (\S+)", output)]


class Examples(Case):
    def test_ddp(self):
        script, stock = EXAMPLES / "mnist_ddp.py", self.folder / "stock.py"
        stock.write_text(script.read_text().replace("import lockstep", "").replace('("lockstep"', '("gloo"'))
        flags = ["data/sample", "--processes=3", "--epochs=2", "--steps-per-epoch=20"]
        ours, theirs = (
            losses(self.succeeds([sys.executable, path, *flags], MASTER_PORT=str(free_port()), GLOO_SOCKET_IFNAME="lo"))
            for path in (script, stock)
        )
        self.assertEqual(len(ours), 2)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)

    def test_horovod(self):
        records = torch.randint(256, (5, 4, 3073), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        records[:, :, 0] %= 10
        names = [f"data_batch_{number}.bin" for number in range(1, 6)]
        for name, batch in zip([*names, "test_batch.bin"], [*records, records[0]], strict=True):
            (self.folder / name).write_bytes(batch.numpy().tobytes())
        length = ["--epochs=1", "--steps-per-epoch=1", "--batch-size=8"]
        output = self.succeeds([*launch(2), sys.executable, EXAMPLES / "resnet50_horovod.py", self.folder, *length])
        places = [f"--data-dir={self.folder}", f"--out={self.folder}/run", "--replicas=2", "--no-eval"]
        self.succeeds(["lockstep", "train", "experiments/resnet50_4gpu.toml", *places, *length])
        expected = json.loads((self.folder / "run/metrics.jsonl").read_text())["loss"]
        torch.testing.assert_close(losses(output), [expected], rtol=1e-4, atol=0)


if __name__ == "__main__":
    main()
