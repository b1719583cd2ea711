"""A run whose loop and checkpoints are a framework's.

    rounds = driver.take(accumulation)
    for batches in driver.turns(rounds):
        for number, batch in enumerate(batches):
            driver.backward(loss_of(batch), number)
    optimizer.step()

The framework's checkpoint holds `driver.position()` besides its own state. Each method is called on all ranks, unless
it says otherwise.
"""

import contextlib
import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import byref, c_int64
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from lockstep import _description, _feed, _native, _rendezvous, _seed, _state
from lockstep._adapters import processes
from lockstep._batches import Batches
from lockstep._native import Error
from lockstep._options import Options
from lockstep._session import Session, Turn
from lockstep._shards import Piece, parameters_of

# The options of an adapter, beside the framework's own.
OPTIONS = {"replicas", "seed", "out", "name", "settings", *Options.__optional_keys__}
POSITION_FILE = "lockstep.pt"
_POSITION_FORMAT = 1
# `lockstep check` kills the program after a later step.
_STEP_TO_SAVE_BEFORE_A_KILL = 2


def take_options(given: dict[str, Any]) -> dict[str, Any]:
    """Removes Lockstep's options from a framework's keyword arguments."""
    options = {key: given.pop(key) for key in OPTIONS & given.keys()}
    replicas = options.setdefault("replicas", 1)
    if not isinstance(replicas, int) or replicas < 1:
        raise Error(f"the option replicas must be a whole number of at least 1, not {replicas!r}.")
    refuse(
        {
            "strategy='horovod'": (options.get("strategy") == "horovod", "A framework saves one set of buffers."),
            "checkpoint_every": ("checkpoint_every" in options, "The framework keeps the checkpoints."),
            "keep_checkpoints": ("keep_checkpoints" in options, "The framework keeps the checkpoints."),
        }
    )
    return options


def refuse(options: Mapping[str, tuple[object, str]]) -> None:
    """Takes each option's name, whether it is in use, and the way out."""
    for name, (is_used, advice) in options.items():
        if is_used:
            raise Error(f"Lockstep can't serve {name}.\n{advice}")


@contextlib.contextmanager
def whole_state(optimizer: Any, is_wanted: bool) -> Iterator[None]:
    """For a framework's checkpoint, which has a sharded optimizer's state in one file. All ranks call it."""
    optimizer = getattr(optimizer, "optimizer", optimizer)
    piece = Piece.of(optimizer)
    if piece is None or (piece.is_whole and piece.engine is None):
        yield
        return
    if piece.engine is not None:
        try:
            piece.engine.meet("save")
        except Error as error:
            raise Error(
                f"{error}\nThis rank was saving a sharded optimizer, which all ranks must do together."
            ) from None
    own = dict(optimizer.state)
    for parameter in parameters_of(optimizer):
        told = [state for state in processes.all_gather(own.get(parameter)) if state]
        if is_wanted and told and parameter not in own:
            optimizer.state[parameter] = told[0]
    try:
        with piece.readable():
            yield
    finally:
        optimizer.state.clear()
        optimizer.state.update(own)


def trial_folder() -> Path | None:
    """Under `lockstep check` and `lockstep verify`, where files go, so that the user's own stay as they are."""
    if run := os.environ.get("LOCKSTEP_CHECK"):
        return Path(f"{run}.files")
    verdict = os.environ.get("LOCKSTEP_VERIFY_VERDICT")
    return Path(verdict).with_name("files") if verdict else None


class Training(NamedTuple):
    """What a framework has to say when the first step begins."""

    model: nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    out: Path
    settings: Mapping[str, object]  # Those of its options that change the result.
    epochs: int = 1  # These two only describe the run, which the framework ends.
    max_steps: int = 0
    data_varies: bool = False  # Whether later epochs may have another data set.


class Restarts:
    """Remembers a launch's last checkpoint, so that a program that its launcher starts again goes on from there."""

    def __init__(self, file: Path) -> None:
        trial = trial_folder()
        place = _rendezvous.launcher_place()
        self._file = trial / "resume" if trial else file if place else None
        self.checkpoint: str | None = None
        if self._file and processes.rank() == 0:
            if not trial and place["restarts"] == 0:
                self.forget()
            elif self._file.exists() and os.path.exists(path := os.fsdecode(self._file.read_bytes())):
                self.checkpoint = path
        self.checkpoint = processes.all_gather(self.checkpoint)[0]

    def remember(self, checkpoint: str | os.PathLike[str]) -> None:
        if self._file and processes.rank() == 0:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            part = self._file.with_suffix(".part")
            part.write_bytes(os.fsencode(os.path.abspath(checkpoint)))
            part.replace(self._file)

    def forget(self) -> None:
        if self._file and processes.rank() == 0:
            self._file.unlink(missing_ok=True)


class Driver:
    def __init__(self, options: Mapping[str, Any], seed: int, describe: Callable[[], Training]) -> None:
        """`seed` is the framework's, for lack of the option."""
        self._options, self._describe = dict(options), describe
        self.replicas: int = options["replicas"]
        self.seed: int = processes.all_gather(self._options.setdefault("seed", seed))[0]
        if processes.size() > self.replicas:
            raise Error(
                f"{processes.size()} processes are more than the run's {self.replicas} replicas, and each process "
                "needs one.\nUse fewer processes, or raise the option `replicas`, which changes the result."
            )
        ends = (c_int64 * 3)()
        in_turn = options.get("shard") == "parameters"
        _native.replicas_of_rank(processes.rank(), processes.size(), self.replicas, in_turn, ends)
        self.own = range(*ends)
        torch.set_num_threads(options.get("threads", 1))  # For an evaluation before the first step.
        self.feed: _feed.Feed | None = None
        self.epoch = self.index = 0  # Of the next round.
        self.steps = 0
        self.out: Path | None = Path(options["out"]).absolute() if options.get("out") else None
        self.restored: dict[str, Any] = {}  # The last position that a checkpoint gave.
        self._session: Session | None = None
        self._has_finished = False
        self._progress: dict[str, float] = {}
        self._epoch_of_last_step = 0
        self._stream_state: object = None
        self._rounds: Sequence[_feed.Round] = ()
        self._batch_size = 1

    def readers(self) -> _feed.Readers:
        return _feed.Readers(self.seed, self.replicas, 0, lambda: self.own, self.all_gather)

    def use(self, feed: _feed.Feed) -> None:
        if self.feed is not None:
            self.feed.close()
        self.feed = feed
        if self._stream_state is not None and self._session is None:
            feed.restore(self._stream_state)

    @property
    def is_running(self) -> bool:
        return self._session is not None and not self._has_finished

    @property
    def turn(self) -> Turn | None:
        """Any rank may ask."""
        return self._session.turn if self._session and not self._has_finished else None

    @property
    def must_save(self) -> bool:
        """Whether `lockstep check` wants a checkpoint after the current step."""
        return "LOCKSTEP_CHECK_KILL" in os.environ and self.steps == _STEP_TO_SAVE_BEFORE_A_KILL

    def all_gather(self, own: object) -> list[Any]:
        """For small things that a checkpoint could hold."""
        if self._session is None or self._has_finished or processes.size() == 1:
            return processes.all_gather(own)
        return self._session.all_gather(own)

    def gather_replicas(self, own: Mapping[int, Any]) -> list[Any]:
        """Takes something for each of this process's replicas, and gives that of all, in their order."""
        by_replica = {replica: thing for of_rank in self.all_gather(dict(own)) for replica, thing in of_rank.items()}
        return [thing for _, thing in sorted(by_replica.items())]

    def end_epoch(self) -> None:
        if self.index > 0:
            self.epoch, self.index = self.epoch + 1, 0

    def is_at_end_of_epoch(self) -> bool:
        assert self.feed is not None
        return self.feed.round(self.epoch, self.index) is None

    def take(self, count: int) -> list[_feed.Round]:
        """The next step's rounds, which are fewer at the end of an epoch."""
        assert self.feed is not None
        if self.is_at_end_of_epoch():
            self.end_epoch()
        self.feed.forget_before(self.epoch, self.index)
        rounds: list[_feed.Round] = []
        while len(rounds) < count and (one := self.feed.round(self.epoch, self.index)):
            rounds.append(one)
            self.index += 1
        return rounds

    def skip(self, rounds: int) -> None:
        """Passes over a step that a checkpoint without a position has behind it."""
        self.take(rounds)
        in_epoch = self._progress.get("epoch_steps", 0) if self.epoch == self._epoch_of_last_step else 0
        self.stand_at(self.steps + 1, int(in_epoch) + 1)

    def stand_at(self, steps: int, in_epoch: int) -> None:
        self.steps, self._epoch_of_last_step = steps, self.epoch
        self._progress = {"epochs_done": self.epoch, "steps_done": steps, "epoch_steps": in_epoch}

    def begin_step(self, rounds: Sequence[_feed.Round]) -> None:
        session = self._start()
        if self.epoch != self._epoch_of_last_step and self.steps > 0:
            session.call(_native.run_describe_step, 0, True)
        if session.next_step()[0] < 0:
            raise Error("the run has ended.")
        session.call(_native.run_describe_step, sum(sum(one.sizes) for one in rounds), False)
        self.steps, self._epoch_of_last_step, self._rounds = self.steps + 1, self.epoch, rounds

    def turns(self) -> Iterator[list[Any]]:
        """A pass over the step's replicas, with the batches of each."""
        assert self._session is not None
        return self._session.turns(self.steps - 1, self._rounds)

    def is_real(self, number: int) -> bool:
        """Whether the current replica's batch of that number is no stand-in."""
        assert self.turn is not None
        return self._rounds[number].sizes[self.turn.replica] > 0

    def backward(self, loss: torch.Tensor | None, number: int, scaler: Any = None) -> None:
        """The step's loss is the mean of all replicas' batches, as under DDP. One without a loss doesn't count."""
        assert self._session is not None and self._session.turn is not None
        self._session.turn = self._session.turn._replace(size=None)
        weight = self._batch_size if loss is not None and self.is_real(number) else 0
        self._session.backward(
            torch.zeros(()) if loss is None else loss, weight, scaler, number + 1 == len(self._rounds)
        )

    def loss(self) -> float:
        assert self._session is not None
        return self._session.loss()

    def without_copies(self) -> contextlib.AbstractContextManager[None]:
        """As Shards.without_copies."""
        shards = self._session.program.shards if self._session else None
        return shards.without_copies() if shards else contextlib.nullcontext()

    def doubt(self, why: str) -> None:
        """Ends the promise of the same bits. Any rank may."""
        self._start().doubts.append(why)

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """For what is no training. Any rank may."""
        start = time.monotonic()
        yield
        if self._session is not None and not self._has_finished and self.steps > self.restored.get("steps", 0):
            self._session.call(_native.run_exclude, time.monotonic() - start)

    def log(self, figures: Mapping[str, Any]) -> None:
        """Adds a framework's figures to the run folder, also after the finish. Only rank 0's call counts."""
        if self._session is None or processes.rank() > 0 or trial_folder() or not self.out or not self.out.is_dir():
            return
        line: dict[str, float | None] = {"step": self.steps}
        for name, value in figures.items():
            is_number = isinstance(value, int | float) or getattr(value, "shape", None) == ()
            if is_number and name not in ("step", "epoch", "loss"):
                line[name] = float(value) if math.isfinite(value) else None
        if len(line) > 1:
            with open(self.out / "figures.jsonl", "a") as file:
                file.write(json.dumps(line, separators=(",", ":")) + "\n")

    def settle(self) -> None:
        """Ends the step, so that `position` can be asked."""
        if self._session is None or self._has_finished:
            return
        assert self.feed is not None
        fields = _native.Entries()
        self._session.call(_native.run_settle, byref(fields))
        self._progress = _native.numbers(fields)
        self._stream_state = self.feed.state_at(self.epoch, self.index)
        _seed.seed_all(self.seed, "settled", self.steps)

    def position(self) -> dict[str, Any]:
        """As of the last `settle`, in what torch.load takes with weights_only. Any rank may ask."""
        # A framework may leave buffers out, as PEFT does those of its frozen model.
        buffers = self._session.program.tensors.buffers if self._session else self.restored.get("buffers", {})
        return {
            "format": _POSITION_FORMAT,
            "replicas": self.replicas,
            "out": str(self.out or ""),
            "steps": self.steps,
            "next_round": [self.epoch, self.index],
            "epoch_of_last_step": self._epoch_of_last_step,
            "progress": self._progress,
            "stream": torch.frombuffer(bytearray(_state.to_bytes("the stream", self._stream_state)), dtype=torch.uint8),
            "buffers": {name: buffer.detach().clone() for name, buffer in buffers.items()},
        }

    def restore(self, position: Mapping[str, Any]) -> None:
        """Before the first step."""
        if position["format"] > _POSITION_FORMAT:
            raise Error("the checkpoint is of a newer Lockstep.\nResume with that one.")
        if position["replicas"] != self.replicas:
            raise Error(
                f"the checkpoint is of a run with {position['replicas']} replicas, and this one has {self.replicas}.\n"
                "Keep that number. The number of processes may change."
            )
        self.restored, self.steps, self._progress = dict(position), position["steps"], position["progress"]
        (self.epoch, self.index), self._epoch_of_last_step = position["next_round"], position["epoch_of_last_step"]
        self._stream_state = _state.from_bytes(bytes(position["stream"].tolist()))
        if self.feed is not None and self._stream_state is not None:
            self.feed.restore(self._stream_state)

    def finish(self) -> None:
        """Writes the final weights. A run without any step leaves no folder."""
        if self.steps > 0 and self.feed is not None and not self._has_finished:
            session = self._start()
            self.settle()
            session.finish()
        self.close(None)

    def close(self, error: BaseException | None) -> None:
        """With an error, any rank may, and it fails the run on all."""
        self._has_finished = True
        if self._session is not None:
            self._session.close(error)
        if self.feed is not None:
            self.feed.close()

    def _start(self) -> Session:
        if self._session is not None:
            return self._session
        model, optimizers, out, settings, epochs, max_steps, data_varies = self._describe()
        self.out = processes.all_gather(self.out or out.absolute())[0]
        options = {key: value for key, value in self._options.items() if key not in ("out", "settings")}
        named = {f"optimizer{index or ''}": optimizer for index, optimizer in enumerate(optimizers)}
        settings = {**settings, **(self._options.get("settings") or {})}
        for name, optimizer in named.items():
            settings |= _description.describe_defaults(name, optimizer)
        about: dict[str, Any] = {"out": self.out, "quiet": False}
        if (device := next(model.parameters()).device).type == "cuda":
            about["gpu"] = device.index
        variables = _rendezvous.variables_of_new_job(processes.rank(), processes.all_gather, processes.address())
        session = self._session = Session(
            model, list(optimizers), about, options | {"seed": self.seed}, settings, variables
        )
        for optimizer in optimizers:
            session.shard(optimizer, is_frameworks=True)
        for name, buffer in self.restored.get("buffers", {}).items():
            if (own := session.program.tensors.buffers.get(name)) is not None and own.shape == buffer.shape:
                own.detach().copy_(buffer)
        batches = self.feed.batches if isinstance(self.feed, _feed.Sampled) else None
        if isinstance(self.feed, _feed.Sampled) and not data_varies:
            self._batch_size = max(map(len, self.feed.dealt(0)[0]), default=1)
        elif batches is not None:
            batches = Batches(1, None)
        session.watch(named, [], {"the module": model}, [])
        lengths = {"batch_size": self._batch_size, "epochs": max(1, epochs), "max_steps": max(0, max_steps)}
        session.begin(self.feed, batches, session.digest_of(batches, self._batch_size), lengths, self._progress)
        return session
