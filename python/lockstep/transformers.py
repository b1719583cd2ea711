"""Hugging Face's Trainer, with the same bits on any number of processes up to `replicas`.

    from lockstep.transformers import Trainer
    trainer = Trainer(model=model, args=args, train_dataset=dataset, replicas=8)

The stock loop counts steps as it would on `replicas` processes. Its first call of training_step in a step runs all of
this process's replicas, each through the class's own training_step.
"""

import contextlib
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader

from lockstep import _feed, _seed
from lockstep._adapters import huggingface, loaders, processes, versions
from lockstep._adapters.driver import (
    POSITION_FILE,
    Driver,
    Restarts,
    Training,
    refuse,
    take_options,
    trial_folder,
    whole_state,
)
from lockstep._adapters.trl import TrlFigures
from lockstep._native import Error

versions.require("transformers")

import transformers  # noqa: E402

__all__ = ["Trainer", "TrainerMixin"]

_STATE_FILE = "trainer_state.json"
# The arguments that change the result, beyond those that the optimizer shows.
_SETTINGS = (
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "weight_decay",
    "max_grad_norm",
    "lr_scheduler_type",
    "warmup_steps",
    "label_smoothing_factor",
    "fp16",
    "bf16",
)


@contextlib.contextmanager
def _replaced(owner: object, **attributes: Any) -> Iterator[None]:
    """On the instance, so that they come before whatever a subclass has."""
    before = {name: vars(owner)[name] for name in attributes if name in vars(owner)}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            vars(owner).pop(name, None)
        vars(owner).update(before)


class _Accelerator(huggingface.Unwrapping):
    # While one process computes by itself: the number of processes that a loss is to be scaled for.
    scale_for: int | None = None
    is_training_replicas = False

    @property
    def num_processes(self) -> int:
        return self.scale_for or self.state.num_processes

    def prepare_data_loader(self, data_loader: Any, *_arguments: Any, **_options: Any) -> Any:
        whole = huggingface.accelerate.data_loader.prepare_data_loader(
            data_loader, self.device, num_processes=1, process_index=0, put_on_device=True, dispatch_batches=False
        )
        whole.unprepared = data_loader
        return whole

    def gather(self, tensor: Any) -> Any:
        self._refuse_among_replicas("gather")
        return self.gather_for_metrics(tensor) if self.scale_for else super().gather(tensor)

    def reduce(self, tensor: Any, *arguments: Any, **options: Any) -> Any:
        self._refuse_among_replicas("reduce")
        return tensor if self.scale_for else super().reduce(tensor, *arguments, **options)

    def gather_for_metrics(self, input_data: Any, use_gather_object: bool = False) -> Any:
        if self.scale_for:
            return tree_map_only(torch.Tensor, torch.atleast_1d, input_data)
        return super().gather_for_metrics(input_data, use_gather_object)

    def pad_across_processes(self, tensor: Any, *arguments: Any, **options: Any) -> Any:
        return tensor if self.scale_for else super().pad_across_processes(tensor, *arguments, **options)

    def _refuse_among_replicas(self, call: str) -> None:
        advice = "The replicas of a process run in turn. For a loss over all of them, use step.gather of lockstep.Run."
        refuse({f"accelerator.{call} in a training step": (self.is_training_replicas, advice)})


def _is_whole(checkpoint: Path) -> bool:
    """The Trainer writes this file last."""
    try:
        return bool(json.loads((checkpoint / _STATE_FILE).read_text()))
    except (OSError, ValueError):
        return False


def _last_whole(folder: Path, asked: object) -> object:
    """A kill may have cut the newest checkpoint short."""
    names = (one for one in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", one.name))
    found = sorted(names, key=lambda one: -int(one.name.partition("-")[2]))
    if not found or _is_whole(found[0]) or (asked is not True and Path(str(asked)).resolve() != found[0].resolve()):
        return asked
    whole = next(filter(_is_whole, found), None)
    if processes.rank() == 0:
        instead = f"goes on from {whole}" if whole else "starts from its first step"
        print(f"note: {found[0]} was cut short, so training {instead}.", file=sys.stderr)
    return whole and str(whole)


class _Steps:
    """Takes the steps of one call of `train`."""

    def __init__(self, trainer: Any, options: dict[str, Any]) -> None:
        self._trainer, self._args = trainer, trainer.args
        seed = self._args.seed if self._args.data_seed is None else self._args.data_seed
        self.driver = Driver(options, seed, self._describe)
        self._rounds: list[_feed.Round] = []
        self._length = sys.maxsize  # These three follow the stock loop's own count of an epoch's batches.
        self._left = 0
        self._iterator: object = None

    def _describe(self) -> Training:
        trainer, args = self._trainer, self._args
        settings = {key: getattr(getattr(args, key), "value", getattr(args, key)) for key in _SETTINGS}
        optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
        epochs = math.ceil(args.num_train_epochs) if args.max_steps <= 0 else 1
        out = Path(args.output_dir, "lockstep")
        return Training(trainer.model, [optimizer], out, settings, epochs, trainer.state.max_steps)

    def get_train_dataloader(self) -> Any:
        """The stock loop takes only its length."""
        loader = type(self._trainer).get_train_dataloader(self._trainer)
        loader = getattr(loader, "unprepared", loader)
        self.driver.use(feed := huggingface.feed_of(loader, self.driver))
        if not hasattr(loader.dataset, "__len__"):
            return DataLoader(_Unread())
        self._length = loaders.length_of(loader, feed, self.driver.replicas)
        if isinstance(feed, _feed.Sampled):
            return DataLoader(loader.dataset, batch_sampler=feed.dealt(0)[0], collate_fn=feed.batches.collate)
        return DataLoader(range(self._length))  # type: ignore[arg-type]

    def _stock_count(self, iterator: object, count: int) -> int:
        """What the stock iterator would give. After a resume, Transformers 4 asks for more batches than are left."""
        if iterator is not self._iterator:
            accumulation, skips = self._args.gradient_accumulation_steps, not self._args.ignore_data_skip
            steps = self._trainer.state.global_step % -(-self._length // accumulation)
            self._left = self._length - (steps * accumulation if self._iterator is None and skips else 0)
        self._iterator, count = iterator, min(count, self._left)
        self._left -= count
        return count

    def get_batch_samples(self, iterator: object, count: int, _device: object) -> tuple[list[Any], None]:
        trainer, driver, accumulation = self._trainer, self.driver, self._args.gradient_accumulation_steps
        if trainer.state.global_step >= trainer.state.max_steps:  # The stock loop would take one more after a resume.
            trainer.control.should_training_stop = True
            return [], None
        if (count := self._stock_count(iterator, count)) == 0:
            return [], None
        while driver.steps < trainer.state.global_step:
            driver.skip(accumulation)
        self._rounds = driver.take(accumulation)
        inputs = [self._outline([one.peek(own) for own in driver.own if one.sizes[own]]) for one in self._rounds]
        _seed.seed_all(driver.seed, "read", driver.steps)
        return [*inputs, *[self._outline([])] * count][:count], None

    def _outline(self, batches: list[Any]) -> dict[str, torch.Tensor]:
        """All that the stock loop needs to count tokens and operations."""
        name, outline = getattr(self._trainer.model, "main_input_name", "input_ids"), {}
        for key in (name, "attention_mask"):
            parts = [batch[key] for batch in batches if hasattr(batch, "keys") and key in batch]
            if parts and all(isinstance(part, torch.Tensor) and not part.is_floating_point() for part in parts):
                outline[key] = torch.cat([part.flatten() for part in parts])
            elif key == name:
                outline[key] = torch.zeros(()).expand(sum(part.numel() for part in parts if torch.is_tensor(part)))
        return outline

    def _count_items(self, batches: list[Any]) -> Any:
        with _replaced(self._trainer.accelerator, scale_for=1, is_training_replicas=False):
            count = type(self._trainer).get_batch_samples(self._trainer, iter(batches), len(batches), self._args.device)
        return count[1]

    def training_step(self, model: Any, _outline: object, _items: object = None) -> torch.Tensor:
        trainer, driver = self._trainer, self.driver
        rounds, self._rounds = self._rounds, []
        if not rounds:
            return torch.zeros((), device=self._args.device)
        driver.begin_step(rounds)
        counts = {own: self._count_items([one.peek(own) for one in rounds if one.sizes[own]]) for own in driver.own}
        own_total = sum(int(count) for count in counts.values() if count is not None)
        told = driver.all_gather((own_total, any(count is not None for count in counts.values())))
        is_counted = any(counted for _, counted in told)
        # The stock loop adds up its losses where the driver takes their mean.
        batch_count = sum(size > 0 for one in rounds for size in one.sizes)
        by_all_items = is_counted and self._args.average_tokens_across_devices
        factor = batch_count / driver.replicas if by_all_items else len(rounds)
        total = (
            torch.tensor(max(1, sum(count for count, _ in told)), device=self._args.device) if by_all_items else None
        )
        number, figures = 0, {own: TrlFigures(trainer) for own in driver.own}

        def backward(loss: torch.Tensor, **_options: object) -> None:
            driver.backward(loss if factor == 1 else loss * factor, number, trainer.accelerator.scaler)

        among = {"scale_for": driver.replicas, "is_training_replicas": driver.replicas > 1, "backward": backward}
        with (
            _replaced(trainer.accelerator, **among),
            _replaced(trainer, current_gradient_accumulation_steps=len(rounds)),
        ):
            for batches in driver.turns():
                assert driver.turn is not None
                items = total if by_all_items or not is_counted else self._count_items(batches)
                for number, batch in enumerate(batches):
                    counts_in = driver.turn.counts and driver.is_real(number)
                    weight = int(counts.get(driver.turn.replica) or 1) if counts_in else 0
                    with figures.get(driver.turn.replica, TrlFigures(trainer)).of_batch(weight):
                        type(trainer).training_step(trainer, model, batch, items)
        if (merged := TrlFigures(trainer)).applies:
            told = driver.gather_replicas({own: taker.taken for own, taker in figures.items()})
            merged.add([batch for of_replica in told for batch in of_replica])
        trainer.control.should_save |= driver.must_save
        return torch.tensor(driver.loss(), device=self._args.device)


class _Unread(torch.utils.data.IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(())


class _Outputs(dict[str, Any]):
    """Stands for a batch's inputs, and has what some process has made of them."""

    outputs: Any
    rows: int


class _SharedEvaluation:
    """A loader of all batches of an evaluation, each of which one process has computed."""

    remainder = -1

    def __init__(self, trainer: Any, loader: Any, only_loss: bool, ignore_keys: object) -> None:
        self._trainer, self._loader, self._only_loss, self._ignore_keys = trainer, loader, only_loss, ignore_keys
        self._prepare_logits = trainer.preprocess_logits_for_metrics
        self.dataset, self.end_of_dataloader, self._rows = loader.dataset, False, 0

    def __len__(self) -> int:
        return len(self._loader)

    def _compute(self, batch: Any, rows: int) -> tuple[Any, ...]:
        trainer, figures = self._trainer, TrlFigures(self._trainer)
        shown = dict(batch) if "inputs" in trainer.args.include_for_metrics else {"rows": torch.empty(rows, 0)}
        with figures.of_batch(1):
            loss, logits, labels = type(trainer).prediction_step(
                trainer, trainer.model, batch, self._only_loss, ignore_keys=self._ignore_keys
            )
        if logits is not None and self._prepare_logits is not None:
            logits = self._prepare_logits(logits, labels)
        return rows, shown, (loss, logits, labels), figures.taken

    def __iter__(self) -> Iterator[_Outputs]:
        trainer = self._trainer
        trainer.accelerator.gradient_state._add_dataloader(self)
        try:
            for number, rows, batch, is_last in loaders.share_out(self._loader, trainer.args.seed):
                done = [
                    one for one in processes.all_gather(None if number is None else self._compute(batch, rows)) if one
                ]
                for place, (self._rows, shown, outputs, figures) in enumerate(done, start=1):
                    TrlFigures(trainer).add(figures)
                    self.end_of_dataloader = is_last and place == len(done)
                    inputs = _Outputs(shown)
                    inputs.outputs = tree_map_only(torch.Tensor, lambda one: one.to(trainer.args.device), outputs)
                    yield inputs
        finally:
            trainer.accelerator.gradient_state._remove_dataloader(self)

    def trim(self, values: Any) -> Any:
        """The stock loop repeats a batch's loss for a whole batch."""
        is_loss = torch.is_tensor(values) and values.shape == (self._trainer.args.eval_batch_size,)
        return values[: self._rows] if is_loss and self.end_of_dataloader else values


class TrainerMixin:
    """Put it before a subclass of Trainer: class SFTTrainer(TrainerMixin, trl.SFTTrainer).

    It takes `replicas`, `out`, `name`, `settings` and `seed` as lockstep.Run does, and that one's other options.
    """

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        self._lockstep_options = take_options(options)
        self._driver = self._restarts = None
        super().__init__(*arguments, **options)

    def create_accelerator_and_postprocess(self: Any) -> None:
        args, whole = self.args, 'Use the option shard="parameters".'
        optimizer = getattr(args.optim, "value", args.optim)
        refuse(
            {
                "deepspeed": (args.deepspeed, whole),
                "fsdp": (args.fsdp, whole),
                "auto_find_batch_size": (args.auto_find_batch_size, "The result would depend on the free memory."),
                "enable_jit_checkpoint": (getattr(args, "enable_jit_checkpoint", False), "Use save_steps."),
                "train_sampling_strategy='batch_rebalance'": (
                    getattr(args, "train_sampling_strategy", "") == "batch_rebalance",
                    "Use group_by_length.",
                ),
                f"optim='{optimizer}'": (
                    "lomo" in optimizer or "layerwise" in optimizer,
                    "It updates weights before the replicas' gradients are added.",
                ),
            }
        )
        args._n_gpu = min(args.n_gpu, 1)  # With more, one process would use nn.DataParallel and a larger batch.
        super().create_accelerator_and_postprocess()  # type: ignore[misc]
        self.accelerator.__class__ = _Accelerator
        self.accelerator.check_is_served()

    def get_total_train_batch_size(self: Any, args: Any) -> int:
        return self._train_batch_size * args.gradient_accumulation_steps * self._lockstep_options["replicas"]

    def train(self: Any, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        if trial := trial_folder():
            self.args.output_dir, self.args.push_to_hub, resume_from_checkpoint = str(trial), False, None
        # Otherwise a resumed run would stop early at another step.
        self.args.restore_callback_states_from_checkpoint |= any(
            isinstance(one, transformers.EarlyStoppingCallback) for one in self.callback_handler.callbacks
        )
        steps = _Steps(self, self._lockstep_options)
        self._driver, self._restarts = steps.driver, Restarts(Path(self.args.output_dir, "lockstep.resume"))
        checkpoint = self._restarts.checkpoint or resume_from_checkpoint
        if checkpoint is True:
            found = transformers.trainer_utils.get_last_checkpoint(self.args.output_dir)
            checkpoint = found or checkpoint
        checkpoint = checkpoint and _last_whole(Path(self.args.output_dir), checkpoint)
        if isinstance(checkpoint, str | os.PathLike) and Path(checkpoint, POSITION_FILE).exists():
            steps.driver.restore(torch.load(Path(checkpoint, POSITION_FILE), "cpu", weights_only=True))
        calls = {name: getattr(steps, name) for name in ("get_train_dataloader", "get_batch_samples", "training_step")}
        self.add_callback(epoch_ends := _EpochEnds(steps.driver))
        try:
            with _replaced(self, **calls):
                output = super().train(checkpoint, *arguments, **options)  # type: ignore[misc]
            steps.driver.finish()
        except BaseException as error:
            steps.driver.close(error)
            raise
        finally:
            self.remove_callback(epoch_ends)
        self._restarts.forget()
        return output

    def _maybe_log_save_evaluate(self: Any, loss: torch.Tensor, *arguments: Any, **options: Any) -> None:
        exact = loss.double()  # In float32, the mean of the processes' equal losses would depend on their number.
        super()._maybe_log_save_evaluate(exact, *arguments, **options)  # type: ignore[misc]
        loss.copy_(exact)

    def _save_checkpoint(self: Any, model: Any, trial: Any, *arguments: Any, **options: Any) -> None:
        folder = Path(self._get_output_dir(trial=trial), f"checkpoint-{self.state.global_step}")
        is_resumable = self._driver is not None and not self.args.save_only_model
        if is_resumable:
            self._driver.settle()
            if self.args.should_save:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / _STATE_FILE).unlink(missing_ok=True)
                torch.save(self._driver.position(), folder / POSITION_FILE)
        with whole_state(None if self.args.save_only_model else self.optimizer, self.args.should_save):
            super()._save_checkpoint(model, trial, *arguments, **options)  # type: ignore[misc]
        processes.all_gather(None)  # Other ranks may be about to load it.
        if is_resumable:
            self._restarts.remember(folder)

    def evaluation_loop(
        self: Any,
        dataloader: Any,
        description: str,
        prediction_loss_only: Any = None,
        ignore_keys: Any = None,
        **rest: Any,
    ) -> Any:
        only_loss = self.args.prediction_loss_only if prediction_loss_only is None else prediction_loss_only
        loader = getattr(dataloader, "unprepared", dataloader)
        if not isinstance(loader, DataLoader):
            raise Error(f"Lockstep shares out an evaluation itself, so it needs a DataLoader, not a {type(loader)}.")
        shared = _SharedEvaluation(self, loader, only_loss, ignore_keys)
        calls = {
            "prediction_step": lambda _model, inputs, *_arguments, **_options: inputs.outputs,
            "gather_function": shared.trim,
            "preprocess_logits_for_metrics": None,
        }
        timing = self._driver.untimed() if self._driver else contextlib.nullcontext()
        with timing, _replaced(self.accelerator, scale_for=1), _replaced(self, **calls):
            return super().evaluation_loop(shared, description, only_loss, ignore_keys, **rest)  # type: ignore[misc]

    def log(self: Any, logs: dict[str, Any], *arguments: Any, **options: Any) -> None:
        super().log(logs, *arguments, **options)  # type: ignore[misc]
        if self._driver is not None:
            self._driver.log(logs)


class _EpochEnds(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_rest: Any) -> None:
        if control.should_epoch_stop:
            self._driver.end_epoch()


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """transformers.Trainer with the options of TrainerMixin."""
