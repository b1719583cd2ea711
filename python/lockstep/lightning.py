"""A strategy for Lightning, with the same bits on any number of processes up to `replicas`.

    from lockstep.lightning import Strategy
    trainer = lightning.Trainer(strategy=Strategy(replicas=8))

Lightning's loop counts batches as it would on `replicas` processes, and its hooks see a copy of the batch of the
process's first replica. The first training_step of a step runs all of the process's replicas through the module's own.
"""

import contextlib
import functools
import hashlib
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler

from lockstep import _feed, _rendezvous, _seed, _watch
from lockstep._adapters import loaders, processes, versions
from lockstep._adapters.driver import Driver, Restarts, Training, refuse, take_options, trial_folder, whole_state

versions.require("lightning")

import lightning  # noqa: E402
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment  # noqa: E402
from lightning.pytorch.strategies import DDPStrategy  # noqa: E402
from lightning.pytorch.utilities.model_helpers import is_overridden  # noqa: E402

from lockstep._adapters import lightning_evaluation, lightning_logs  # noqa: E402

__all__ = ["Strategy"]

_KEY = "lockstep"


class _Launched(LightningEnvironment):  # type: ignore[misc]
    """The processes that a launcher has started, whatever `devices` says."""

    creates_processes_externally = True

    def __init__(self, place: dict[str, int]) -> None:
        super().__init__()
        self._place = place

    def world_size(self) -> int:
        return self._place["size"]

    def global_rank(self) -> int:
        return self._place["rank"]

    def local_rank(self) -> int:
        return self._place.get("local_rank", 0)

    def teardown(self) -> None:
        """The stock one forgets WORLD_SIZE."""


class _Launcher:
    """Lightning's own, but it may replace the checkpoint that `fit` goes on from."""

    def __init__(self, stock: Any, strategy: "Strategy") -> None:
        self._stock, self._strategy = stock, strategy
        self.is_interactive_compatible = strategy.world_size == 1

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_stock"), name)

    def launch(self, function: Callable[..., Any], *arguments: Any, trainer: Any = None, **options: Any) -> Any:
        def launched() -> Any:
            call = inspect.signature(function).bind(*arguments, **options)
            self._strategy.setup_distributed()
            if trainer.state.fn == "fit":
                call.arguments["ckpt_path"] = self._strategy._begin_fit(trainer, call.arguments.get("ckpt_path"))
            return function(*call.args, **call.kwargs)

        return launched() if self._strategy.world_size == 1 else self._stock.launch(launched, trainer=trainer)


def _deal(loader: Any, driver: Driver) -> _feed.Deal:
    """Gives each replica what Lightning gives the process of that number."""
    replicas, sampler = driver.replicas, loader.sampler
    if type(sampler) is DistributedSampler:  # The program may have made it for its processes.
        sampler = DistributedSampler(sampler.dataset, 1, 0, sampler.shuffle, sampler.seed)
    if type(loader.batch_sampler) is not BatchSampler:
        batches = loaders.orders_of(loader, driver.seed)
        return lambda epoch: _feed.in_turn(batches(epoch), replicas)
    orders, size, drop_last = _feed.Orders(sampler, driver.seed), loader.batch_size, loader.drop_last

    def deal(epoch: int) -> list[list[_feed.Rows]]:
        rows = orders(epoch)
        padded = list(itertools.islice(itertools.cycle(rows), -(-len(rows) // replicas) * replicas))
        return [_feed.in_batches(padded[replica::replicas], size, drop_last) for replica in range(replicas)]

    return deal


class _TrainingLoader:
    """Stands for the training DataLoader, and has its attributes."""

    def __init__(self, loader: Any, fit: "_Fit") -> None:
        self._loader, self._fit = loader, fit

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        feed = self._fit.driver.feed
        if not isinstance(feed, _feed.Sampled):
            raise TypeError("a stream has no length.")  # Lightning then reads until it ends.
        return len(feed.dealt(self._fit.trainer.current_epoch)[0])

    def __iter__(self) -> Iterator[Any]:
        fit, driver = self._fit, self._fit.driver
        assert driver.feed is not None
        epoch, first = fit.trainer.current_epoch, fit.trainer.fit_loop.epoch_loop.batch_progress.current.ready
        if not isinstance(driver.feed, _feed.Sampled):  # Lightning reads a stream before it has set its counts.
            epoch, first = max(fit.next_batch, (epoch, 0))
        for index in itertools.count(first):
            if (batches := driver.feed.round(epoch, index)) is None:
                return
            shown = batches.copy(driver.own[0])
            _seed.seed_all(driver.seed, "read", epoch, index)
            yield shown

    def state_dict(self) -> dict[str, Any]:
        """With these two Lightning knows that a resume is exact. The strategy keeps the position."""
        return {}

    def load_state_dict(self, _state: object) -> None:
        pass


class _Fit:
    """Takes the steps of one call of `fit`."""

    def __init__(self, trainer: Any, options: dict[str, Any]) -> None:
        self.trainer = trainer
        self.driver = Driver(options, int(os.environ.get("PL_GLOBAL_SEED", 0)), self._describe)
        self.loader: _TrainingLoader | None = None
        self.next_batch = 0, 0  # Its epoch and index.
        self.trained_metrics: set[int] = set()
        self._step: tuple[int, int] | None = None  # Its epoch and first batch.
        self._rounds: list[_feed.Round] = []
        self._results: list[tuple[Any, list[Any]]] = []  # For each of its batches, the output and the logs.
        self._gradients: list[tuple[torch.Tensor, torch.Tensor | None]] = []
        self._before_step: dict[str, Any] | None = None  # While the step has batches left.

    def _describe(self) -> Training:
        trainer = self.trainer
        settings = {"precision": trainer.precision, "gradient_clip_val": trainer.gradient_clip_val or 0}
        out = self.driver.restored.get("out") or Path(trainer.log_dir or trainer.default_root_dir, "lockstep")
        lengths = max(trainer.max_epochs or 1, 1), trainer.max_steps
        varies = trainer.reload_dataloaders_every_n_epochs > 0
        return Training(trainer.lightning_module, trainer.optimizers, Path(out), settings, *lengths, varies)

    def use(self, loader: Any) -> _TrainingLoader:
        self.driver.use(loaders.feed_of(loader, self.driver.readers(), lambda: _deal(loader, self.driver)))
        self.loader = _TrainingLoader(loader, self)
        return self.loader

    def position(self) -> dict[str, Any]:
        if self._before_step is None:
            self.driver.settle()
        return (self._before_step or self.driver.position()) | {"next_batch": list(self.next_batch)}

    def restore(self, position: dict[str, Any]) -> None:
        self.driver.restore(position)
        epoch, index = position["next_batch"]
        self.next_batch = epoch, index

    def training_step(self, compute: Callable[..., Any], takes_index: bool) -> Any:
        trainer, progress = self.trainer, self.trainer.fit_loop.epoch_loop.batch_progress
        accumulation, epoch, index = trainer.accumulate_grad_batches, trainer.current_epoch, progress.current.ready - 1
        first = index - index % accumulation
        if self._step != (epoch, first):
            self._begin_step(epoch, first)
            self._pass(compute, first, takes_index)
        elif self.next_batch != (epoch, index):  # An optimizer such as LBFGS has called its closure again.
            refuse(
                {"a closure that is called twice, with accumulate_grad_batches": (accumulation > 1, "Leave that out.")}
            )
            self._pass(compute, first, takes_index)
        self.next_batch = (epoch + 1, 0) if progress.is_last_batch else (epoch, index + 1)
        if index - first + 1 == len(self._results):
            self._before_step = None
        output, logs = self._results[index - first]
        lightning_logs.log_again(trainer.lightning_module, logs)
        return output

    def _begin_step(self, epoch: int, first: int) -> None:
        trainer, driver, accumulation = self.trainer, self.driver, self.trainer.accumulate_grad_batches
        refuse({"several training loaders": (trainer.train_dataloader is not self.loader, "Join their data sets.")})
        self._before_step = None
        self._before_step = self.position() if accumulation > 1 else None
        driver.epoch, driver.index = self._step = epoch, first
        if driver.steps == 0 and trainer.global_step > 0:
            driver.stand_at(trainer.global_step, first // accumulation)
        limit = trainer.limit_train_batches if isinstance(trainer.limit_train_batches, int) else float("inf")
        self._rounds = driver.take(int(min(accumulation, min(limit, trainer.num_training_batches) - first)))
        for later in self._rounds[1:]:
            later.copy(driver.own[0])
        driver.begin_step(self._rounds)

    def _pass(self, compute: Callable[..., Any], first: int, takes_index: bool) -> None:
        trainer, driver, module = self.trainer, self.driver, self.trainer.lightning_module
        # Lightning divides by the full number of batches, also in a short last step.
        factor = len(self._rounds) / trainer.accumulate_grad_batches
        outputs: list[Any] = [None] * len(self._rounds)
        logs: dict[int, list[list[lightning_logs.Logged]]] = {own: [[] for _ in self._rounds] for own in driver.own}
        updates = {metric: metric.update_count for metric in lightning_logs.metrics_of(module)}
        for batches in driver.turns():
            assert driver.turn is not None
            for number, batch in enumerate(batches):
                size = self._rounds[number].sizes[driver.turn.replica]
                undo = None if driver.turn.counts and size else lightning_logs.MetricStates(module)
                batch = module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
                batch = module._apply_batch_transfer_handler(batch, trainer.strategy.root_device)
                with lightning_logs.taken_aside(module, size) as calls:
                    output = compute(*(batch, first + number)[: 1 + takes_index])
                loss = output.get("loss") if isinstance(output, dict) else output
                scaled = loss if factor == 1 or loss is None else loss * factor
                driver.backward(scaled, number, getattr(trainer.precision_plugin, "scaler", None))
                if undo is not None:
                    undo.restore()
                elif loss is not None:
                    outputs[number] = outputs[number] or (output if isinstance(output, dict) else {"loss": None})
                    logs[driver.turn.replica][number] += [
                        *calls,
                        lightning_logs.Logged("", loss.detach(), {"batch_size": 1, "reduce_fx": ""}),
                    ]
        self.trained_metrics |= {id(metric) for metric, count in updates.items() if metric.update_count != count}
        told = driver.gather_replicas({own: list(map(lightning_logs.to_send, calls)) for own, calls in logs.items()})
        self._results = []
        for number, output in enumerate(outputs):
            calls = lightning_logs.combined([call for of_replica in told for call in of_replica[number]])
            loss = torch.tensor(next((call.value for call in calls if not call.name), 0.0), device=module.device)
            metrics = lightning_logs.metrics_in([call for of_replica in logs.values() for call in of_replica[number]])
            named = [call for call in calls if call.name] + metrics
            self._results.append(({**(output or {}), "loss": loss}, named))
        # Lightning zeroes the gradients between training_step and backward.
        self._gradients = [(parameter, parameter.grad) for parameter in module.parameters()]
        module.zero_grad()

    def backward(self) -> None:
        for parameter, gradient in self._gradients:
            parameter.grad = gradient


class _SaveBeforeAKill(lightning.Callback):  # type: ignore[misc]
    """For `lockstep check`."""

    def __init__(self, driver: Driver, folder: Path) -> None:
        self._driver, self._file = driver, folder / "last.ckpt"

    def on_train_batch_end(self, trainer: Any, *_arguments: Any) -> None:
        if self._driver.must_save:
            trainer.save_checkpoint(self._file)


class Strategy(DDPStrategy):  # type: ignore[misc]
    """It takes `replicas`, `out`, `name`, `settings` and `seed` as lockstep.Run does, and that one's other options."""

    strategy_name = "lockstep"

    def __init__(self, replicas: int = 1, **options: Any) -> None:
        options["replicas"] = replicas
        self._options = take_options(options)
        if options:
            raise TypeError(f"there is no option '{min(options)}'.")
        self._place = _rendezvous.launcher_place()
        launched = self._place and not SLURMEnvironment.detect()
        super().__init__(cluster_environment=_Launched(self._place) if launched else None)
        self._fit: _Fit | None = None
        self._restarts: Restarts | None = None
        self._evaluation: lightning_evaluation.Evaluation | None = None
        self._timing = contextlib.ExitStack()
        self._shown: _watch.Snapshot | None = None

    @property
    def root_device(self) -> torch.device:
        return self.parallel_devices[self.local_rank % len(self.parallel_devices)]

    @property
    def distributed_sampler_kwargs(self) -> dict[str, int]:
        """Lightning shares out a prediction itself. All else gets the order of all samples."""
        predicts = self.lightning_module is not None and self.lightning_module.trainer.predicting
        return (
            {"num_replicas": self.world_size, "rank": self.global_rank} if predicts else {"num_replicas": 1, "rank": 0}
        )

    def _configure_launcher(self) -> None:
        super()._configure_launcher()
        self._launcher: Any = _Launcher(self._launcher, self)

    def setup_distributed(self) -> None:
        self.set_world_ranks()
        environment = self.cluster_environment
        if self._place:
            processes.join()
        elif self.world_size > 1:
            meeting = f"tcp://{environment.main_address}:{environment.main_port}"
            processes.join(init_method=meeting, rank=self.global_rank, world_size=self.world_size)

    def setup(self, trainer: Any) -> None:
        module = self.lightning_module
        if trainer.state.fn == "fit":
            own_loop = "For several passes in a step, use lockstep.Run."
            refuse(
                {
                    "automatic_optimization=False": (not module.automatic_optimization, own_loop),
                    "a module's own backward": (is_overridden("backward", module), own_loop),
                    "training_step(dataloader_iter)": (
                        "dataloader_iter" in inspect.signature(module.training_step).parameters,
                        "Take one batch.",
                    ),
                }
            )
            if self._layer_sync:
                self._layer_sync.apply(module)  # In place.
        super(DDPStrategy, self).setup(trainer)

    def _setup_model(self, model: Any) -> Any:
        return model

    def _begin_fit(self, trainer: Any, checkpoint: Any) -> Any:
        """Returns the checkpoint to go on from."""
        earlier, self._fit = self._fit, _Fit(trainer, self._options)
        command = hashlib.sha256(repr(sys.argv).encode(errors="replace")).hexdigest()[:8]
        self._restarts = Restarts(Path(trainer.default_root_dir, f".lockstep-{command}.resume"))
        if earlier is not None and earlier.driver.steps == trainer.global_step > 0:
            self._fit.restore(earlier.position())
            trainer.fit_loop._combined_loader = None  # It has the earlier call's loader.
        if trial := trial_folder():
            trainer.callbacks.append(_SaveBeforeAKill(self._fit.driver, trial))
        return self._restarts.checkpoint or (None if trial else checkpoint)

    def process_dataloader(self, dataloader: Any) -> Any:
        trainer = self.lightning_module.trainer
        if trainer.training and self._fit is not None:
            return self._fit.use(dataloader)
        if trainer.predicting or not lightning_evaluation.can_stand_for(dataloader):
            return dataloader
        return lightning_evaluation.Loader(dataloader, self._seed(), lambda: self._evaluation)  # type: ignore[arg-type, return-value]

    def _seed(self) -> int:
        return self._options.get("seed", int(os.environ.get("PL_GLOBAL_SEED", 0)))

    def batch_to_device(self, batch: Any, device: Any = None, dataloader_idx: int = 0) -> Any:
        batch = super().batch_to_device(batch, device, dataloader_idx)
        self._shown = _watch.Snapshot({"batch": batch}) if self.lightning_module.trainer.training else None
        return batch

    def training_step(self, *arguments: Any, **_options: Any) -> Any:
        assert self._fit is not None
        changes, self._shown = self._shown.changes() if self._shown else [], None
        advice = "Hooks see only a copy. Change it in on_after_batch_transfer or in training_step."
        refuse({"an on_train_batch_start that changes the batch": (changes, advice)})
        return self._fit.training_step(super().training_step, takes_index=len(arguments) > 1)

    def backward(self, closure_loss: torch.Tensor, *_arguments: Any, **_options: Any) -> torch.Tensor:
        assert self._fit is not None
        self.precision_plugin.pre_backward(closure_loss, self.lightning_module)
        self._fit.backward()
        return self.precision_plugin.post_backward(closure_loss, self.lightning_module)

    def _begin_evaluation(self, stage: str) -> None:
        fit = self._fit
        if fit is not None:
            self._timing.enter_context(fit.driver.untimed())
        trained = fit.trained_metrics if fit and fit.driver.is_running else set()
        self._evaluation = lightning_evaluation.Evaluation(self.lightning_module.trainer, stage, self._seed(), trained)

    def _end_evaluation(self) -> None:
        trainer = self.lightning_module.trainer
        if self._evaluation is not None:
            self._evaluation.end()
        self._evaluation = None
        self._timing.close()
        if self._fit is not None and not trainer.sanity_checking:
            self._fit.driver.log(trainer.callback_metrics)

    on_validation_start = functools.partialmethod(_begin_evaluation, "validation")
    on_test_start = functools.partialmethod(_begin_evaluation, "test")
    on_validation_end = on_test_end = _end_evaluation

    def validation_step(self, *arguments: Any, **options: Any) -> Any:
        assert self._evaluation is not None
        return self._evaluation.step(functools.partial(super().validation_step, *arguments, **options))

    def test_step(self, *arguments: Any, **options: Any) -> Any:
        assert self._evaluation is not None
        return self._evaluation.step(functools.partial(super().test_step, *arguments, **options))

    def _is_alone(self, call: str) -> bool:
        """In an evaluation each rank has seen everything."""
        in_turn = self._fit is not None and self._fit.driver.turn is not None and self._fit.driver.replicas > 1
        advice = "The replicas of a process run in turn. For a loss over all of them, use step.gather of lockstep.Run."
        refuse({f"{call} in training_step": (in_turn, advice)})
        return self._evaluation is not None or self.world_size == 1

    def reduce(self, tensor: Any, *arguments: Any, **options: Any) -> Any:
        return tensor if self._is_alone("reduce") else super().reduce(tensor, *arguments, **options)

    def all_gather(self, tensor: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        return (
            tensor.unsqueeze(0) if self._is_alone("all_gather") else super().all_gather(tensor, *arguments, **options)
        )

    def reduce_boolean_decision(self, decision: bool, all: bool = True) -> bool:
        decisions = processes.all_gather(bool(decision))
        return min(decisions) if all else max(decisions)

    def optimizer_state(self, optimizer: Any) -> dict[str, Any]:
        with whole_state(optimizer, self.is_global_zero):
            return super().optimizer_state(optimizer)

    def lightning_module_state_dict(self) -> dict[str, Any]:
        """Only rank 0 saves it, so the others are spared a copy of sharded weights."""
        with self._fit.driver.without_copies() if self._fit and not self.is_global_zero else contextlib.nullcontext():
            return super().lightning_module_state_dict()

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None) -> None:
        fit, trial = self._fit, trial_folder()
        is_resumable = fit is not None and "optimizer_states" in checkpoint
        if fit is not None and is_resumable:
            checkpoint[_KEY] = fit.position()
        if trial is None or Path(filepath).parent == trial:
            super().save_checkpoint(checkpoint, filepath, storage_options)
            if self._restarts is not None and fit is not None and is_resumable and fit.driver.is_running:
                self._restarts.remember(filepath)

    def remove_checkpoint(self, filepath: Any) -> None:
        if trial_folder() is None:
            super().remove_checkpoint(filepath)

    def load_checkpoint(self, checkpoint_path: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
        checkpoint = super().load_checkpoint(checkpoint_path, *arguments, **options)
        if self._fit is not None and self.lightning_module.trainer.state.fn == "fit" and _KEY in checkpoint:
            self._fit.restore(checkpoint[_KEY])
        return checkpoint

    def on_exception(self, exception: BaseException) -> None:
        self._evaluation = None
        if self._fit is not None:
            self._fit.driver.close(exception)

    def teardown(self) -> None:
        trainer = self.lightning_module.trainer if self.lightning_module is not None else None
        if self._fit is not None and self._restarts is not None and trainer and trainer.state.fn == "fit":
            if not trainer.interrupted:
                self._fit.driver.log(trainer.callback_metrics)
                self._fit.driver.finish()
                self._restarts.forget()
        super().teardown()
