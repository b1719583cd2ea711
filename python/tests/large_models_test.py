"""Sharding at full size: GPT-2 on every placement and through kills, and a model that only fits when it is sharded."""

import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import torch

import lockstep
from lockstep_checks.gpt2 import Gpt2
from programs_for_test import Case, digest, launch, main, program, say

PLACEMENTS = [
    (count, comm, shard) for count in (2, 3, 4) for comm in ("gloo", "mpi") for shard in ("optimizer", "parameters")
]
KILLS, STEPS_THROUGH_KILLS = 20, 16
LARGE = {
    "n_embd": 1536,
    "n_layer": 32,
    "n_head": 12,
    "vocab_size": 8192,
    "n_positions": 16,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def train_until(run, model, optimizer, texts, loss_of, steps):
    """It leaves the loop early, which spares the last checkpoints."""
    for step in run.steps(texts, batch_size=1):
        say(f"process {os.getpid()} begins step {step.index + 1}")
        if step.index == steps:
            break
        for batch in step:
            run.backward(loss_of(batch))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    run.finish()


def train_gpt2(out, steps, **options):
    torch.manual_seed(0)
    model = Gpt2()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    run = lockstep.Run(model, optimizer, replicas=4, out=out, keep_checkpoints=1, **options)
    train_until(run, model, optimizer, model.random_texts(400)[:, :9], model, steps)


def train_capped(out, groups, steps):
    Path(groups[int(os.environ["RANK"])], "cgroup.procs").write_text(str(os.getpid()))
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("meta"):
        model = GPT2LMHeadModel(GPT2Config(**LARGE))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    run = lockstep.Run(model, optimizer, replicas=4, out=out, shard="parameters", checkpoint_every=2)
    torch.manual_seed(0)
    model.apply(model._init_weights)
    texts = torch.randint(LARGE["vocab_size"], (400, 8))
    train_until(run, model, optimizer, texts, lambda ids: model(ids, labels=ids, use_cache=False).loss, steps)


class LargeModels(Case):
    def setUp(self):
        super().setUp()
        self.addCleanup(shutil.rmtree, self.folder)
        self.out = self.folder / "run"

    def unsharded(self, steps):
        self.succeeds(program(train_gpt2, out=f"{self.folder}/whole", steps=steps))
        return digest(self.folder / "whole")

    def test_gpt2_has_one_digest_on_every_placement(self):
        expected = self.unsharded(2)
        for count, comm, shard in PLACEMENTS:
            with self.subTest(count=count, comm=comm, shard=shard):
                self.succeeds(launch(count, comm) + program(train_gpt2, out=str(self.out), steps=2, shard=shard))
                self.assertEqual(digest(self.out), expected)
                shutil.rmtree(self.out)

    def test_gpt2_keeps_it_through_kills_and_changes_of_placement(self):
        draws, starts = random.Random(0), set()
        options = {"out": str(self.out), "steps": STEPS_THROUGH_KILLS, "checkpoint_every": 1}
        for _ in range(KILLS):
            count, comm, shard = draws.choice(PLACEMENTS)
            job = self.start(launch(count, comm) + program(train_gpt2, shard=shard, **options))
            beginnings = (line.split()[1::3] for line in job.stdout if "begins step" in line)
            worker, step = next(beginnings)
            starts.add(step)
            # The kill comes at any time of the next step or two, while checkpoints are under way. The last steps are
            # left to the last start.
            if int(step) + 4 < STEPS_THROUGH_KILLS:
                began = time.monotonic()
                worker = next(process for process, later in beginnings if later != step)
                time.sleep(draws.uniform(0, 1.5) * (time.monotonic() - began))
            os.kill(int(worker), signal.SIGKILL)
            self.assertNotEqual(self.finish(job)[1], 0)
            say(f"{count} processes over {comm} with shard={shard} began at step {step}, and were killed")
        self.assertGreater(len(starts), 3)
        self.assertIn("resuming", self.succeeds(launch(3) + program(train_gpt2, shard="parameters", **options)))
        self.assertEqual(digest(self.out), self.unsharded(STEPS_THROUGH_KILLS))

    def capped_groups(self, cap):
        own = [line.split(":", 2)[2] for line in Path("/proc/self/cgroup").read_text().split() if ":memory:" in line]
        parent, limit = (f"memory{own[0]}", "memory.limit_in_bytes") if own else ("", "memory.max")
        groups = [Path("/sys/fs/cgroup", parent, f"lockstep-{os.getpid()}-{rank}") for rank in range(4)]
        for group in groups:
            group.mkdir()
            self.addCleanup(group.rmdir)
            (group / limit).write_text(str(cap))
        return list(map(str, groups))

    def test_a_model_of_two_and_a_half_times_the_memory_trains_and_resumes(self):
        from transformers import GPT2Config, GPT2LMHeadModel

        with torch.device("meta"):
            weight_bytes = sum(one.nbytes for one in GPT2LMHeadModel(GPT2Config(**LARGE)).parameters())
        groups = self.capped_groups(int(3 * weight_bytes / 2.5))
        command = launch(4, "shm") + program(train_capped, out=str(self.out), groups=groups, steps=3)
        self.succeeds(command)
        first = json.loads((self.out / "summary.json").read_text())["weights_sha256"]
        self.assertIn("after step 2", self.succeeds(command))
        self.assertEqual(json.loads((self.out / "summary.json").read_text())["weights_sha256"], first)
        GPT2Config(**LARGE).save_pretrained(self.out)
        model, report = GPT2LMHeadModel.from_pretrained(self.out, output_loading_info=True)
        self.assertFalse(any(report.values()), report)
        self.assertEqual(len(list(self.out.glob("model-*-of-00002.safetensors"))), 2)
        self.assertTrue(model(torch.zeros(1, 4, dtype=torch.long)).logits.isfinite().all())


if __name__ == "__main__":
    main()
