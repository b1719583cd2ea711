"""torch.distributed's back end "lockstep"."""

import hashlib
import os
import re
import signal
import sys
import threading
import time
import unittest
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import lockstep
import lockstep.horovod.torch as hvd
from programs_for_test import Case, free_port, launch, main, program, say, torchrun

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
check = unittest.TestCase()


def equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def join(**options):
    dist.init_process_group("lockstep", **options)
    if DEVICE == "cuda":
        torch.cuda.set_device(dist.get_rank())
    return dist.get_rank(), dist.get_world_size()


def values(rank, dtype=torch.float32):
    return (torch.randn(5, 3, generator=torch.Generator().manual_seed(rank)) * 9).to(DEVICE, dtype)


def reductions(rank):
    ops = {"SUM": torch.add, "PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum}
    bitwise = {"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor}
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.half, torch.int8, torch.int64, torch.bool):
        for name, fold in (ops if dtype.is_floating_point else ops | bitwise).items():
            own = values(rank, dtype)
            dist.all_reduce(own, getattr(dist.ReduceOp, name))
            equal(own, fold(fold(values(0, dtype), values(1, dtype)), values(2, dtype)))
    total = values(0) + values(1) + values(2)
    parts = [values(rank).t(), values(rank)[0, 0], values(rank)[:0], values(rank)[:1, 1]]
    for work in [dist.all_reduce(part, async_op=True) for part in parts]:
        work.wait()
    equal(parts, [total.t(), total[0, 0], total[:0], total[:1, 1]])
    own = values(rank)
    equal(dist.all_reduce(own, dist.ReduceOp.AVG, async_op=True).get_future().wait(), [total / 3])
    dist.reduce(own := values(rank), dst=1)
    equal(own, total if rank == 1 else values(rank))
    dist.reduce_scatter(own := torch.empty(5, device=DEVICE), list(values(rank).t()))
    equal(own, total[:, rank])
    dist.reduce_scatter_tensor(own, values(rank))
    equal(own, total.view(3, 5)[rank])


def movements(rank):
    everyone = [values(other) for other in range(3)]
    dist.broadcast((own := values(rank)).t(), src=2)
    equal(own, everyone[2])
    dist.all_gather(parts := [torch.empty(other, 3, device=DEVICE) for other in range(3)], values(rank)[:rank])
    equal(parts, [everyone[other][:other] for other in range(3)])
    dist.all_gather_into_tensor(whole := torch.empty(15, 3, device=DEVICE), values(rank))
    equal(whole, torch.cat(everyone))
    dist.gather(values(rank), parts := [torch.empty_like(own) for _ in range(3)] if rank == 1 else None, dst=1)
    equal(parts, everyone if rank == 1 else None)
    dist.scatter(own, everyone if rank == 2 else None, src=2)
    equal(own, values(rank))
    dist.all_to_all(parts := [torch.empty(5, device=DEVICE) for _ in range(3)], list(values(rank).t()))
    equal(parts, [other[:, rank] for other in everyone])
    splits = [3, 0, 2]
    dist.all_to_all_single(own := whole[: 3 * splits[rank]], values(rank), [splits[rank]] * 3, splits)
    equal(own, torch.cat([other.split(splits)[rank] for other in everyone]))
    dist.all_gather_object(objects := [None] * 3, {"rank": rank})
    check.assertEqual(objects, [{"rank": other} for other in range(3)])
    dist.broadcast_object_list(objects := [rank], src=1)
    check.assertEqual(objects, [1])
    dist.barrier()


def refusals(rank):
    own = values(rank)
    with check.assertRaisesRegex(
        lockstep.Error, r"(?s)ranks 0-1: all_reduce .sum. of Float \[5, 3\].*rank 2: .*\[3, 5\]"
    ):
        dist.all_reduce(own.t() if rank == 2 else own)
    with check.assertRaisesRegex(lockstep.Error, "(?s)rank 0: barrier.*ranks 1-2: broadcast from rank 0"):
        dist.broadcast(own, 0) if rank else dist.barrier()
    with check.assertRaisesRegex(lockstep.Error, r"all_gather got \[15, 15, 15\] values"):
        dist.all_gather([own[0].clone() for _ in range(3)], own)
    with check.assertRaisesRegex(NotImplementedError, "has no send"):
        dist.send(own, (rank + 1) % 3)
    with check.assertRaisesRegex(lockstep.Error, "takes dense tensors"):
        dist.all_reduce(own.cpu().to_sparse())
    for backend in ("lockstep", "gloo"):
        dist.all_reduce(count := torch.ones(1), group=dist.new_group(backend=backend))
        equal(count, torch.tensor([3.0]))
    pair, alone = dist.new_group([0, 2]), dist.new_group([1])
    dist.all_reduce(count := torch.tensor([rank + 1.0]), group=alone if rank == 1 else pair)
    equal(count, torch.tensor([2.0 if rank == 1 else 4.0]))
    hvd.init()
    check.assertEqual((hvd.local_rank(), hvd.allreduce(torch.ones(1), op=hvd.Sum).item()), (rank, 3))
    hvd.shutdown()


def train(hook=None, accumulates=False, **options):
    torch.manual_seed(dist.get_rank())
    layers = nn.Sequential(nn.Linear(3, 40), nn.BatchNorm1d(40), nn.ReLU(), nn.Linear(40, 40), nn.Linear(40, 1))
    model = DistributedDataParallel(layers.to(DEVICE), **options)
    if hook:
        model.register_comm_hook(*hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(4):
        optimizer.zero_grad()
        if accumulates:
            with model.no_sync():
                model(torch.randn(8, 3).to(DEVICE)).square().mean().backward()
        model(torch.randn(8, 3).to(DEVICE)).square().mean().backward()
        optimizer.step()
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).cpu()


def everything():
    rank, _ = join(device_id=torch.device("cuda", int(os.environ["LOCAL_RANK"])) if DEVICE == "cuda" else None)
    check.assertEqual(int(os.environ["LOCAL_RANK"]), rank)
    for part in (reductions, movements, refusals):
        part(rank)
    weights = train()
    for option in ("bucket_cap_mb", "find_unused_parameters", "gradient_as_bucket_view", "static_graph"):
        equal(train(**{option: 0.001 if option == "bucket_cap_mb" else True}), weights)
    if DEVICE == "cpu":
        torch.testing.assert_close(train(process_group=dist.new_group(backend="gloo")), weights)
        low_rank = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
        torch.testing.assert_close(train((low_rank, powerSGD_hook.powerSGD_hook)), weights, rtol=0, atol=0.1)
    torch.testing.assert_close(train((None, default_hooks.fp16_compress_hook)), weights, rtol=0, atol=1e-3)
    say("digest " + hashlib.sha256(bytes(train(accumulates=True).view(torch.uint8).tolist())).hexdigest())
    dist.destroy_process_group()


def build_on_it(folder):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh

    dist.init_process_group("lockstep")
    whole = torch.arange(16.0).view(4, 4)
    sharded = distribute_tensor(whole, init_device_mesh("cpu", (2, 2)), [Shard(0), Shard(1)])
    check.assertTrue(sharded.full_tensor().equal(whole))
    sums = type(sharded).from_local(whole, sharded.device_mesh, [Partial(), Replicate()])
    check.assertTrue(sums.redistribute(placements=[Shard(0), Replicate()]).full_tensor().equal(2 * whole))
    dcp.async_save({"sharded": sharded}, checkpoint_id=folder).result()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Dynamo does not know how to trace")
        model = torch.compile(DistributedDataParallel(nn.Linear(4, 4)), backend="aot_eager")
        for _ in range(3):
            model(whole).sum().backward()
    dist.destroy_process_group()


def count_ranks(rank=-1, size=-1, **options):
    join(rank=rank, world_size=size, **options)
    dist.all_reduce(count := torch.ones(1))
    say(f"counted {count.item():.0f}")


def count_twice():
    for _ in range(2):
        count_ranks()
        dist.destroy_process_group()
    with check.assertRaisesRegex(ValueError, "RANK expected"):
        dist.init_process_group("gloo")


def spawn():
    torch.multiprocessing.spawn(count_ranks, (2,), nprocs=2)


def lose_a_rank(rank, how, path):
    join(rank=rank, world_size=2, init_method=f"file://{path}")
    model = DistributedDataParallel(nn.Linear(2, 1).to(DEVICE))
    loss = model(torch.ones(2, device=DEVICE)).sum()
    if rank == 0:
        # This thread runs only if the wait holds no GIL.
        threading.Timer(0.5, lambda: Path(f"{path}.waiting").write_text("now")).start()
        loss.backward()
    elif how == "kill":
        # A loader's worker inherits the rank's connections.
        if os.fork() == 0:
            os.closerange(0, 3)
            time.sleep(60)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "dawdle":
        time.sleep(600)
    sys.exit(0)


class Backend(Case):
    def test_all_calls_give_the_same_bits_on_any_plugin(self):
        other = "nccl" if DEVICE == "cuda" else "mpi"
        output = self.succeeds(launch(3) + program(everything))
        output += self.succeeds(torchrun(3) + program(everything), LOCKSTEP_COMM=other)
        digests = re.findall("digest ([0-9a-f]{64})", output)
        self.assertEqual((len(digests), len(set(digests))), (6, 1), output)

    def test_meshes_checkpoints_and_the_compiler_work_over_it(self):
        self.succeeds(launch(4, "mpi") + program(build_on_it, folder=str(self.folder)))

    def test_alone_and_again(self):
        self.assertEqual(self.succeeds(program(count_twice)).count("counted 1"), 2)

    def test_under_spawn(self):
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        self.assertEqual(self.succeeds(program(spawn), LOCKSTEP_COMM="mpi", **meeting).count("counted 2"), 2)

    def test_with_slurms_variables(self):
        step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1", "SLURM_STEP_NODELIST": "localhost"}
        step |= {"SLURM_JOB_ID": str(os.getpid()), "SLURM_STEP_ID": "0"}
        ranks = [self.start(program(count_ranks), SLURM_PROCID=rank, SLURM_LOCALID=rank, **step) for rank in "01"]
        self.assertEqual([self.finish(rank) for rank in ranks], [("counted 2\n", 0)] * 2)

    def ranks(self, how):
        path = str(self.folder / how)
        return [self.start(program(lose_a_rank, rank=rank, how=how, path=path)) for rank in range(2)]

    def test_a_dead_rank_is_named(self):
        first, second = self.ranks("kill")
        self.addCleanup(os.killpg, second.pid, signal.SIGKILL)
        self.assertRegex(first.communicate(timeout=50)[0], "lockstep.Error: rank 1 .*died")

    def test_a_rank_that_ends_early_fails_both(self):
        for output, status in map(self.finish, self.ranks("return")):
            self.assertRegex(output, "(?s)rank 0: all_reduce.*rank 1: the end of the program")
            self.assertEqual(status, 1)

    def test_ctrl_c_ends_a_wait(self):
        first, _ = self.ranks("dawdle")
        self.await_file(self.folder / "dawdle.waiting")
        first.send_signal(signal.SIGINT)
        self.assertIn("KeyboardInterrupt", self.finish(first)[0])


if __name__ == "__main__":
    main()
