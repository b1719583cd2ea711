"""Hugging Face's Accelerator, with the same bits on any number of processes up to `replicas`.

    from lockstep.accelerate import Accelerator
    accelerator = Accelerator(replicas=8)

The first loader that is prepared is the one to train on. It shows a process's replicas as further batches to
accumulate, and `sync_gradients` is true after the last.
"""

import atexit
import contextlib
import os
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from lockstep import _native, _objects, _seed, _steering
from lockstep._adapters import huggingface, loaders, processes
from lockstep._adapters.driver import POSITION_FILE, Driver, Training, refuse, take_options, trial_folder, whole_state
from lockstep._native import Error
from lockstep._session import script_name

accelerate = huggingface.accelerate

__all__ = ["Accelerator"]

_ONCE_A_STEP = (
    "The loop's body runs once for each replica of this process. Do that under `if accelerator.sync_gradients:`."
)


class _Scheduler(accelerate.scheduler.AcceleratedScheduler):  # type: ignore[misc, name-defined]
    """The stock one takes a step for each process, and programs size their schedules by that."""

    replicas: int

    def step(self, *arguments: Any, **options: Any) -> None:
        if not self.step_with_optimizer:
            self.scheduler.step(*arguments, **options)
        elif self.gradient_state.sync_gradients and not any(one.step_was_skipped for one in self.optimizers):
            for _ in range(self.replicas):
                if self.scheduler._step_count <= getattr(self.scheduler, "total_steps", float("inf")):
                    self.scheduler.step(*arguments, **options)


class _Loader:
    """Stands for a prepared DataLoader, and has its attributes."""

    def __init__(self, accelerator: "Accelerator", loader: Any, trains: bool, skipped: int = 0) -> None:
        self._accelerator, self._loader, self._trains, self._skipped = accelerator, loader, trains, skipped

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    @property
    def total_batch_size(self) -> int:
        return self._loader.batch_size * (self._accelerator.num_processes if self._trains else processes.size())

    def set_epoch(self, epoch: int) -> None:
        """Lockstep counts the epochs itself, also across a resume."""

    def __len__(self) -> int:
        if not self._trains:
            return -(-len(self._loader) // processes.size())
        driver = self._accelerator._driver
        assert driver.feed is not None
        return loaders.length_of(self._loader, driver.feed, driver.replicas) - self._skipped

    def __iter__(self) -> Iterator[Any]:
        accelerator = self._accelerator
        if self._trains and accelerator._optimizers and torch.is_grad_enabled():
            return accelerator._loop.epoch(self._skipped)
        return accelerator._evaluate(self._loader)


class _TrainingLoop:
    """Follows the program's loop over the training batches."""

    def __init__(self, accelerator: "Accelerator", driver: Driver) -> None:
        self._accelerator, self._driver = accelerator, driver
        self._turns: Iterator[list[Any]] = iter(())
        self._batches: list[Any] = []  # Of the current turn.
        self._number = 0  # Of the batch that awaits its backward pass.
        self._is_due = False  # Whether the program has that batch.
        self._rates: list[Any] | None = None
        self._has_stepped = True
        self._factor = 1.0
        self.is_resuming = False
        self.is_open = False  # Whether the program is in the loop.
        self.losses: list[torch.Tensor] = []  # The last of each of this process's replicas.

    def note_step(self, *_arguments: object) -> None:
        self._has_stepped = True

    def epoch(self, skipped: int) -> Iterator[Any]:
        driver, is_resuming = self._driver, self.is_resuming
        self.is_resuming = False
        if driver.turn is not None:  # An earlier loop was only a look at the first batch.
            if not self._is_due or self._rates is not None:
                raise Error(f"the loop over batches was left in the middle of a step.\n{_ONCE_A_STEP}")
        elif skipped and not is_resuming:
            driver.end_epoch()
            driver.index = skipped
        elif not skipped and (not is_resuming or not driver.restored["in_loop"] or driver.is_at_end_of_epoch()):
            driver.end_epoch()
        self._is_due, self.is_open = False, True
        try:
            while driver.turn is not None or not driver.is_at_end_of_epoch():
                if driver.turn is None:
                    self._begin_step()
                elif self._number == len(self._batches):
                    self._next_turn()
                self._accelerator.sync_gradients, self._is_due = False, True
                yield self._batches[self._number]
                if self._is_due:
                    raise Error(
                        "a batch of the first prepared loader got no accelerator.backward.\nTo pass over batches, use "
                        "accelerator.skip_first_batches. To test on them, start the loop under torch.no_grad()."
                    )
            self._check_has_stepped()
        finally:
            self.is_open = False

    def _check_has_stepped(self) -> None:
        if not self._has_stepped and not self._accelerator.optimizer_step_was_skipped:
            raise Error(
                "a step had no optimizer.step(), so its gradients would be lost.\nCall it after each backward, and "
                "give Accelerator the gradient_accumulation_steps."
            )

    def _begin_step(self) -> None:
        accelerator, driver = self._accelerator, self._driver
        self._check_has_stepped()
        refuse({"a second loader beside the one that trains": (accelerator._tests, "Join their data sets.")})
        is_first, rounds = not driver.is_running, driver.take(accelerator.gradient_accumulation_steps)
        driver.begin_step(rounds)
        if is_first:
            self._look_for_counters()
        self._factor = (
            len(rounds) / accelerator.gradient_accumulation_steps
        )  # As in a short last step of the stock one.
        self._turns, self._rates, self._has_stepped, self.losses = driver.turns(), None, False, []
        self._next_turn()

    def _next_turn(self) -> None:
        self._batches, self._number = next(self._turns, []), 0

    def _look_for_counters(self) -> None:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        caller = next((frame for frame in frames if _objects.is_programs_module(frame.f_globals["__name__"])), None)
        loop = caller and _steering.loop_over(caller.f_code.co_filename, caller.f_lineno)
        steering, sums = loop.counters_of_turns() if loop and self._driver.replicas > 1 else ([], [])
        if steering:
            self._driver.doubt(f"The training depends on `{steering[0]}`, which grows with each batch. {_ONCE_A_STEP}")
        elif sums and processes.rank() == 0 and len(self._driver.own) > 1:
            print(
                f"note: `{sums[0]}` adds up the batches of {len(self._driver.own)} replicas here, and len() of the "
                "loader counts those of one.",
                file=sys.stderr,
            )

    def backward(self, loss: torch.Tensor) -> None:
        accelerator, driver = self._accelerator, self._driver
        if not self._is_due or driver.turn is None:
            raise Error(
                "accelerator.backward is called once for each batch of the first loader that was prepared.\n"
                "Add the losses up. For several passes in a step, use lockstep.Run."
            )
        rates = [
            float(group["lr"] or 0) for one in accelerator._optimizers for group in one.param_groups if "lr" in group
        ]
        if self._rates not in (None, rates):
            raise Error(f"the learning rate changed within a step. Give its scheduler to prepare.\n{_ONCE_A_STEP}")
        driver.backward(loss if self._factor == 1 else loss * self._factor, self._number, accelerator.scaler)
        self._rates, self._is_due, self._number = rates, False, self._number + 1
        if self._number < len(self._batches) or not driver.turn.counts:
            return
        self.losses.append(loss.detach())
        if driver.turn.replica == driver.own[-1]:
            self._next_turn()
            if driver.turn is None:
                driver.settle()  # Rank 0 may save a checkpoint by itself.
                accelerator.sync_gradients = True


class Accelerator(huggingface.Unwrapping):
    """It takes `replicas`, `out`, `name`, `settings` and `seed` as lockstep.Run does, and that one's other options."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._options = take_options(options)
        self._tests: list[
            tuple[bool, int, Any]
        ] = []  # For each evaluation under way: is it real, its rows, its loader.
        self._made: tuple[Driver, _TrainingLoop] | None = None
        super().__init__(*arguments, **options)
        self.check_is_served()
        self.register_save_state_pre_hook(self._save_position)
        self.register_load_state_pre_hook(self._load_position)

    @property
    def _driver(self) -> Driver:
        """It is made late, as programs call set_seed after they have made the Accelerator."""
        if self._made is None:
            seed = 0 if torch.initial_seed() == _seed.DEFAULT_SEED else torch.initial_seed() % 2**32
            driver = Driver(self._options, seed, self._describe)
            self._made = driver, _TrainingLoop(self, driver)
            atexit.register(self._finish_at_exit, os.getpid())
        return self._made[0]

    @property
    def _loop(self) -> _TrainingLoop:
        assert self._driver is not None and self._made is not None
        return self._made[1]

    def _describe(self) -> Training:
        models = [self.unwrap_model(model, keep_torch_compile=False) for model in self._models]
        if not models:
            raise Error("no model has been prepared.\nGive it to accelerator.prepare before the loop.")
        optimizers = [one.optimizer for one in self._optimizers]
        for optimizer in optimizers:
            optimizer.register_step_pre_hook(self._loop.note_step)
        new = Path(self.project_dir, "lockstep") if self.project_dir else None
        out = new or self._driver.restored.get("out") or f"runs/{script_name()}-{time.strftime('%Y%m%d-%H%M%S')}"
        settings = {"accumulation": self.gradient_accumulation_steps, "mixed_precision": self.mixed_precision}
        return Training(models[0] if len(models) == 1 else nn.ModuleList(models), optimizers, Path(out), settings)

    @property
    def num_processes(self) -> int:
        """The replicas, since programs work out their batch sizes and schedules from it."""
        return self._options["replicas"]

    @property
    def is_last_process(self) -> bool:
        return self.state.is_last_process

    def prepare_data_loader(self, data_loader: Any, *_arguments: Any, **_options: Any) -> Any:
        trains = self._driver.feed is None
        if trains:
            self._driver.use(huggingface.feed_of(data_loader, self._driver))
        return _Loader(self, data_loader, trains)

    def prepare_scheduler(self, scheduler: Any) -> Any:
        prepared = super().prepare_scheduler(scheduler)
        prepared.__class__, prepared.replicas = _Scheduler, self.num_processes
        return prepared

    def skip_first_batches(self, dataloader: Any, num_batches: int = 0) -> Any:
        """After load_state, the checkpoint knows the number."""
        if not isinstance(dataloader, _Loader) or not dataloader._trains:
            raise Error("only the first loader that was prepared can skip batches.")
        return _Loader(self, dataloader._loader, trains=True, skipped=num_batches)

    @contextlib.contextmanager
    def accumulate(self, *_models: Any) -> Iterator[None]:
        """The loader already knows where a step ends."""
        yield

    def backward(self, loss: torch.Tensor, **options: Any) -> None:
        refuse({f"backward({name}=...)": (True, "A batch has one backward pass.") for name in options})
        self._loop.backward(loss)

    def clip_grad_norm_(self, parameters: Any, max_norm: float, norm_type: float = 2) -> Any:
        """Before the step's last batch it does nothing, and there is no norm yet."""
        if self.sync_gradients:
            return super().clip_grad_norm_(parameters, max_norm, norm_type)
        return torch.tensor(float("nan"))

    def clip_grad_value_(self, parameters: Any, clip_value: float) -> None:
        if self.sync_gradients:
            super().clip_grad_value_(parameters, clip_value)

    def _evaluate(self, loader: Any) -> Iterator[Any]:
        driver = self._driver
        if driver.turn is not None:
            raise Error(f"another loader was read in the middle of a step.\n{_ONCE_A_STEP}")
        self._tests.append((False, 0, loader))
        try:
            with driver.untimed():
                for number, rows, batch, _ in loaders.share_out(loader, driver.seed):
                    self._tests[-1] = number is not None, rows, loader
                    yield accelerate.utils.send_to_device(batch, self.device) if self.device_placement else batch
        finally:
            self._tests.pop()

    def _parts(self, call: str, own: Any) -> list[Any] | None:
        """What each batch of an evaluation's round, or each replica of a step, has. None outside those loops."""
        if self._tests:
            parts = processes.all_gather([own] if self._tests[-1][0] else [])
            return tree_map_only(torch.Tensor, lambda part: part.to(self.device), [one for two in parts for one in two])
        if self._made is None or not self._loop.is_open:
            return None
        losses = self._loop.losses
        if self.num_processes == 1:
            return [own]
        if not self.sync_gradients or not torch.is_tensor(own) or not bool((own == losses[-1]).all()):
            raise Error(
                f"in the training loop, accelerator.{call} takes only the loss, since the replicas of a process run in "
                "turn.\nCall it after backward, under `if accelerator.sync_gradients:`."
            )
        told = self._driver.gather_replicas(dict(zip(self._driver.own, map(float, losses), strict=True)))
        return [torch.full_like(own, loss) for loss in told]

    def gather(self, tensor: Any) -> Any:
        parts = self._parts("gather", tensor)
        return super().gather(tensor) if parts is None else _joined(parts)

    def gather_for_metrics(self, input_data: Any, use_gather_object: bool = False) -> Any:
        are_objects = use_gather_object or not all(map(torch.is_tensor, tree_leaves(input_data)))
        if self._tests and not are_objects:  # Programs repeat a batch's loss for a whole batch.
            _, rows, loader = self._tests[-1]
            input_data = tree_map(lambda one: one[:rows] if one.shape[:1] == (loader.batch_size,) else one, input_data)
        parts = self._parts("gather_for_metrics", input_data)
        if parts is None:
            return super().gather_for_metrics(input_data, use_gather_object)
        return [item for part in parts for item in part] if are_objects else _joined(parts)

    def reduce(self, tensor: Any, reduction: str = "sum", scale: float = 1.0) -> Any:
        parts = self._parts("reduce", tensor)
        if parts is None:
            return super().reduce(tensor, reduction, scale)
        total = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[reduction]
        return tree_map(lambda *values: total(torch.stack(values), 0) * scale, *parts)  # type: ignore[operator]

    def log(self, values: dict[str, Any], *arguments: Any, **options: Any) -> None:
        super().log(values, *arguments, **options)
        if self._made is not None:
            self._driver.log(values)

    def save_state(self, output_dir: str | None = None, *arguments: Any, **options: Any) -> Any:
        if self._made is not None and self._driver.turn is not None:
            raise Error(f"save_state was called in the middle of a step.\n{_ONCE_A_STEP}")
        if trial_folder():
            return output_dir
        with contextlib.ExitStack() as gathered:
            for optimizer in self._optimizers:
                gathered.enter_context(whole_state(optimizer, self._saves))
            return super().save_state(output_dir, *arguments, **options)

    @property
    def _saves(self) -> bool:
        return self.is_local_main_process if self.project_configuration.save_on_each_node else self.is_main_process

    def _save_position(self, _models: object, _weights: object, folder: str) -> None:
        if self._saves and self._made is not None:
            torch.save(self._driver.position() | {"in_loop": self._loop.is_open}, Path(folder, POSITION_FILE))

    def _load_position(self, _models: object, folder: str) -> None:
        if self._driver.turn is not None:
            raise Error(
                "load_state was called in the middle of a step.\nCall it before you read from the training loader."
            )
        if not self._driver.is_running and Path(folder, POSITION_FILE).exists():
            self._driver.restore(torch.load(Path(folder, POSITION_FILE), "cpu", weights_only=True))
            self._loop.is_resuming = True

    def _finish(self) -> None:
        if self._made is not None:
            if self._driver.turn is not None:
                self._driver.close(
                    error := Error(f"the loop over batches was left in the middle of a step.\n{_ONCE_A_STEP}")
                )
                raise error
            self._driver.finish()

    def _finish_at_exit(self, owner: int) -> None:
        if os.getpid() != owner or self._made is None:
            return
        if error := _native.fatal_exception():
            return self._driver.close(error)
        try:
            self._finish()
        except Error as failure:
            print(f"error: {failure}", file=sys.stderr, flush=True)
            os._exit(1)  # An exception here would leave the exit status 0.

    def end_training(self) -> None:
        """Also writes the run's final weights, as the end of the program otherwise does."""
        self._finish()
        super().end_training()

    def free_memory(self, *objects: Any) -> Any:
        self._finish()
        self._made = None
        return super().free_memory(*objects)


def _joined(parts: list[Any]) -> Any:
    return tree_map(lambda *tensors: torch.cat([torch.atleast_1d(tensor) for tensor in tensors]), *parts)
