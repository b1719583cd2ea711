"""Kills, freezes, removes and adds an elastic run's workers at seeded random, and cuts the link between its nodes.

It repeats the run until enough has happened. Each must end in the bits of one that nothing disturbed, and none may
stand still. The seed fixes what is done, though not the step that it hits.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LONGEST_STANDSTILL = 90


class Failure(Exception):
    pass


def variables_of(pid):
    with contextlib.suppress(OSError):
        entries = Path(f"/proc/{pid}/environ").read_text(errors="replace").split("\0")
        return dict(entry.split("=", 1) for entry in entries if "=" in entry)
    return {}


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
        return True
    return False


class Launcher:
    def __init__(self, command, log, variables):
        with log.open("w") as stream:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stream, "stderr": stream}
            self.process = subprocess.Popen(command, env=os.environ | variables, **streams)
        self.has_led = self.was_ended = False

    def workers(self):
        """Whether each is rank 0, by process id."""
        ranks = {}
        with contextlib.suppress(OSError):
            children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
            ranks = {int(pid): variables_of(pid).get("LOCKSTEP_RANK") for pid in children}
        self.has_led |= "0" in ranks.values()
        return {pid: rank == "0" for pid, rank in ranks.items() if rank is not None}

    def end(self, number):
        self.was_ended = True
        self.process.send_signal(number)


class Storm:
    """One run, and all that is done to it."""

    def __init__(self, args, dice, folder, strategy):
        self.args, self.dice, self.folder, self.strategy = args, dice, folder, strategy
        self.out = folder / "run"
        self.slow = folder / "slow"
        self.launchers = []
        self.started = 0
        self.replaces = dice.random() < 0.5
        self.events = collections.Counter()
        self.last_size, self.last_moved = 0, time.monotonic()
        self.checkpoint_at_last_restart = None

    def command(self, flags, out):
        args = self.args
        if not args.program:
            settings = [f"--strategy={self.strategy}", f"--epochs={args.epochs}", f"--timeout={args.timeout}"]
            return [*args.lockstep, "train", *args.train, *settings, f"--out={out}", "--continue", *flags]
        return [*args.lockstep, "launch", f"--timeout={args.timeout}", *flags, "--", *self.program(out)]

    def program(self, out):
        options = {"out": str(out), "strategy": self.strategy, "epochs": self.args.epochs, "timeout": self.args.timeout}
        return [*self.args.program, repr(options)]

    def start(self, command):
        self.started += 1
        log = self.folder / f"launcher{self.started}.log"
        self.launchers.append(Launcher(command, log, {"TEST_SLOW_WHILE": str(self.slow)}))

    def start_node(self, node=0):
        flags = ["--elastic", *(["--max-restarts=1000"] if self.replaces else [])]
        if not self.args.nodes:
            return self.start(self.command([*flags, "--nproc-per-node=3"], self.out))
        flags += ["--nnodes=1:3", f"--nproc-per-node={self.dice.choice([1, 2])}", f"--master-addr={self.args.master}"]
        self.start([*self.on(node), *self.command(flags, self.out)])

    def on(self, node):
        return ["nsenter", f"--target={self.args.nodes[node]}", "--net", "--uts"]

    def workers(self, first=False):
        return [pid for one in self.launchers for pid, is_first in one.workers().items() if is_first == first]

    def finished(self):
        with contextlib.suppress(OSError):
            return json.loads((self.out / "summary.json").read_text())["status"] == "finished"
        return False

    def steps_size(self):
        with contextlib.suppress(OSError):
            return (self.out / "steps.jsonl").stat().st_size
        return 0

    def watch(self, seconds):
        end = time.monotonic() + seconds
        while True:
            if (size := self.steps_size()) != self.last_size:
                self.last_size, self.last_moved = size, time.monotonic()
            if time.monotonic() - self.last_moved > LONGEST_STANDSTILL:
                raise Failure("the run stands still")
            self.workers()
            for launcher in [one for one in self.launchers if one.process.poll() is not None]:
                self.launchers.remove(launcher)
                # One that follows may find no rank 0 in time, and `join` no run.
                if launcher.process.returncode != 0 and launcher.has_led and not launcher.was_ended:
                    raise Failure(f"the first node's launcher ended with {launcher.process.returncode}")
            if time.monotonic() >= end:
                return
            time.sleep(0.01)

    def await_steps(self):
        """The last node may have been taken away, and a scheduler then starts another."""
        size = self.steps_size()
        while self.steps_size() == size and not self.finished():
            self.watch(0.01)
            if not self.launchers:
                self.events["all nodes lost"] += 1
                self.start_node()

    def victim(self):
        return self.dice.choice(workers) if (workers := self.workers()) else None

    def follower(self):
        followers = [one for one in self.launchers if not one.has_led and not one.was_ended and one.workers()]
        return self.dice.choice(followers) if followers else None

    # Each event returns whether there was anything to do it to.

    def kill(self):
        return (pid := self.victim()) and send(pid, signal.SIGKILL)

    def kill_in_recovery(self):
        if len(self.workers()) < 2 or not self.kill():
            return False
        self.events["kill"] += 1
        time.sleep(self.dice.uniform(0.002, 0.03))
        return self.kill()

    def has_new_checkpoint(self):
        """Restarts that save nothing are given up."""
        newest = max((self.out / "checkpoints").glob("*.safetensors"), default=None)
        newest, self.checkpoint_at_last_restart = self.checkpoint_at_last_restart, newest
        return newest != self.checkpoint_at_last_restart

    def kill_rank_0(self):
        return self.has_new_checkpoint() and any(send(pid, signal.SIGKILL) for pid in self.workers(first=True))

    def pause(self, pid, seconds):
        if not (pid and send(pid, signal.SIGSTOP)):
            return False
        self.watch(seconds)
        if pid in self.workers() + self.workers(first=True):
            send(pid, signal.SIGCONT)
        return True

    def freeze_briefly(self):
        return self.pause(
            self.dice.choice([*self.workers(), *self.workers(first=True), None]), self.dice.uniform(0, 0.5)
        )

    def freeze(self):
        return self.pause(self.victim(), self.args.timeout * self.dice.uniform(0.85, 1.1))

    def freeze_rank_0(self):
        first = self.workers(first=True)
        return (
            first
            and self.has_new_checkpoint()
            and self.pause(first[0], self.args.timeout * self.dice.uniform(0.85, 1.1))
        )

    def leave(self):
        if launcher := self.follower():
            launcher.end(signal.SIGTERM)
            return True
        return (pid := self.victim()) and send(pid, signal.SIGTERM)

    def lose_node(self):
        if launcher := self.follower():
            launcher.end(signal.SIGKILL)
        return launcher

    def lose_first_node(self):
        leaders = [one for one in self.launchers if True in one.workers().values()]
        if len(self.launchers) < 2 or not leaders:
            return False
        leaders[0].end(self.dice.choice([signal.SIGKILL, signal.SIGTERM]))
        return True

    def join(self):
        if len(self.workers()) > 3:
            return False
        if self.args.nodes:
            self.start_node(self.dice.choice([0, 1, 1]))
        else:
            program = ["--", *self.program("unused")] if self.args.program else []
            self.start([*self.args.lockstep, "join", str(self.out), *program])
        self.watch(self.dice.uniform(0, self.args.start_up))
        return True

    def cut(self, seconds):
        link = [*self.on(1), "ip", "link", "set", "cable"]
        subprocess.run([*link, "down"], check=True)
        self.watch(seconds)
        subprocess.run([*link, "up"], check=True)
        return True

    def cut_briefly(self):
        return self.cut(self.dice.uniform(0, 0.5))

    def cut_link(self):
        return self.cut(self.args.timeout * self.dice.uniform(0.85, 1.3))

    def rage(self, wanted):
        odds = {self.kill: 16, self.kill_in_recovery: 8, self.kill_rank_0: 2, self.freeze_briefly: 12, self.freeze: 3}
        odds |= {self.freeze_rank_0: 0.5, self.leave: 12, self.lose_node: 6, self.join: 36}
        if self.args.nodes:
            odds |= {self.cut_briefly: 8, self.cut_link: 4, self.lose_first_node: 2}
        self.slow.touch()
        self.start_node()
        self.await_steps()
        while not self.finished() and self.events.total() < wanted:
            event = self.dice.choices(list(odds), list(odds.values()))[0]
            if event():
                self.events[event.__name__.replace("_", " ")] += 1
                self.watch(self.dice.uniform(0, 0.3))
                self.await_steps()
        self.slow.unlink()
        while not self.finished():
            self.await_steps()
        while self.launchers:
            self.watch(0.01)

    def calm(self, out):
        subprocess.run(self.command(["--nproc-per-node=1"], out), check=True, stdout=subprocess.DEVNULL)

    def end(self):
        for launcher in self.launchers:
            launcher.process.kill()


def bits(run):
    """The losses, the weights, and the tensors of the last checkpoint that belong to the model."""
    data = max((run / "checkpoints").glob("*.safetensors")).read_bytes()
    size = int.from_bytes(data[:8], "little")
    places = {name: entry for name, entry in json.loads(data[8 : 8 + size]).items() if name.startswith("replica/")}
    buffers = {name: data[8 + size :][slice(*entry["data_offsets"])] for name, entry in places.items()}
    return (run / "steps.jsonl").read_bytes(), (run / "model.safetensors").read_bytes(), buffers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=shlex.split, required=True)
    parser.add_argument("--train", type=shlex.split, help="the experiment and its flags")
    parser.add_argument("--program", type=shlex.split, help="in place of that; it gets its options as a dict")
    parser.add_argument("--nodes", nargs=2, help="a process in each node's namespaces")
    parser.add_argument("--master")
    parser.add_argument("--events", type=int, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--timeout", type=float, default=3)
    parser.add_argument("--start-up", type=float, default=1.5, help="about twice what a worker takes")
    parser.add_argument("--seed", type=int, default=int(os.environ.get("LOCKSTEP_SEED", "0")))
    args = parser.parse_args()
    dice = random.Random(args.seed)
    done, recorded, expected, runs = collections.Counter(), collections.Counter(), {}, 0
    with tempfile.TemporaryDirectory() as scratch:
        while done.total() - done["all nodes lost"] < args.events:
            strategy = ["horovod", "ddp"][runs % 2]
            runs += 1
            storm = Storm(args, dice, Path(tempfile.mkdtemp(dir=scratch)), strategy)
            if strategy not in expected:
                storm.calm(storm.folder / "calm")
                expected[strategy] = bits(storm.folder / "calm")
            try:
                storm.rage(args.events - done.total() + done["all nodes lost"])
                if bits(storm.out) != expected[strategy]:
                    raise Failure("the run ended in other bits")
            except Failure as failure:
                for log in sorted(storm.folder.glob("*.log"), key=os.path.getmtime)[-8:]:
                    lines = [line for line in log.read_text().splitlines() if not line.startswith("epoch ")]
                    print(f"== {log.name}", *lines[-25:], sep="\n")
                sys.exit(f"FAILED in run {runs}, under {strategy}: {failure}")
            finally:
                storm.end()
            done += storm.events
            with contextlib.suppress(FileNotFoundError):
                recorded.update(
                    json.loads(line)["event"] for line in (storm.out / "changes.jsonl").read_text().splitlines()
                )
    print(f"{runs} runs ended in the undisturbed bits.\n  done: {dict(done)}\n  recorded: {dict(recorded)}")
    if not all(recorded[event] for event in ("died", "left", "joined")):
        sys.exit("FAILED: the events have missed the run")


if __name__ == "__main__":
    main()
