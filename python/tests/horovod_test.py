"""lockstep.horovod.torch. With TEST_HOROVOD set, `call shared` runs on the real Horovod, under Python 3.9."""

import copy
import importlib
import os
import unittest

import torch
from torch import nn

from programs_for_test import Case, launch, main, program

hvd = importlib.import_module("horovod.torch" if "TEST_HOROVOD" in os.environ else "lockstep.horovod.torch")
check, close = unittest.TestCase(), torch.testing.assert_close


def values(rank):
    return torch.randn(6, 2, generator=torch.Generator().manual_seed(rank)) * 9


def collectives(rank):
    everyone = [values(other) for other in range(3)]
    own, total = values(rank), sum(everyone)
    close(hvd.allreduce(own), total / 3)
    close(hvd.allreduce(own, op=hvd.Sum, prescale_factor=0.5, postscale_factor=4), total * 2)
    close(hvd.allreduce(own, average=False), total)
    close(hvd.allreduce(own, op=hvd.Max), torch.stack(everyone).amax(0))
    close(hvd.allreduce(own, compression=hvd.Compression.fp16), total / 3, atol=0.02, rtol=0)
    close(hvd.allreduce(torch.tensor([rank * 2 + 3, 7 * (rank == 0), -7 * (rank == 0)])), torch.tensor([5, 2, -2]))
    close(own, values(rank))
    check.assertIs(hvd.allreduce_(own, op=hvd.Sum), own)
    close(own, total)

    own = values(rank)
    close(hvd.allgather(own[:rank]), torch.cat([everyone[1][:1], everyone[2][:2]]))
    close(hvd.allgather(torch.tensor([rank])), torch.arange(3))
    close(hvd.broadcast(own, 1), everyone[1])
    close(hvd.alltoall(own), torch.cat([other.split(2)[rank] for other in everyone]))
    splits = [1, 0, 5]
    expected = torch.cat([other.split(splits)[rank] for other in everyone]), torch.full((3,), splits[rank]).int()
    close(hvd.alltoall(own, splits), expected)
    close(hvd.synchronize(hvd.alltoall_async(own, torch.tensor(splits).int())), expected)
    close(hvd.broadcast_(own, root_rank=2), everyone[2])
    check.assertEqual(hvd.broadcast_object({"from": rank}, 2), {"from": 2})
    check.assertEqual(hvd.allgather_object("x" * rank), ["", "x", "xx"])

    order = [(rank + offset) % 3 for offset in range(3)]
    handles = {n: hvd.allreduce_async(values(rank) * n, name=f"times {n}", op=hvd.Sum) for n in order}
    while not hvd.poll(handles[0]):
        pass
    for factor, handle in handles.items():
        close(hvd.synchronize(handle), total * factor)


def gradients(rank):
    def gradient_of(collective):
        own = values(rank).requires_grad_()
        (result := collective(own)).backward(torch.full_like(result, rank + 1))
        return own.grad

    close(gradient_of(hvd.allreduce), torch.full((6, 2), 2.0))
    close(gradient_of(hvd.allgather), torch.full((6, 2), 2.0))
    close(gradient_of(lambda own: hvd.broadcast(own, 1)), torch.full((6, 2), 2.0 * (rank == 1)))
    close(gradient_of(hvd.alltoall), torch.tensor([1.0, 2, 3]).repeat_interleave(4).view(6, 2))


def optimizers(rank):
    torch.manual_seed(rank)
    model = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
    sgd = torch.optim.SGD(model.parameters(), lr=0.001 * (rank + 1), momentum=0.9)
    optimizer = hvd.DistributedOptimizer(sgd, model.named_parameters(), backward_passes_per_step=2)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    hvd.broadcast_optimizer_state(optimizer, root_rank=0)
    check.assertIsInstance(optimizer, torch.optim.SGD)
    plain = copy.deepcopy(model)
    oracle = torch.optim.SGD(plain.parameters(), lr=0.001, momentum=0.9)

    def loss_of(layers, replica, batch):
        return layers[replica // 2](values(replica + 3 * batch)).square().mean()

    for clips in (False, True, False):
        optimizer.zero_grad()
        oracle.zero_grad()
        for batch in range(2):
            loss_of(model, rank, batch).backward()
            (sum(loss_of(plain, other, batch) for other in range(3)) / 3).backward()
        if clips:
            optimizer.synchronize()
            for layers in (model, plain):
                nn.utils.clip_grad_norm_(layers.parameters(), 1)
            with optimizer.skip_synchronize():
                optimizer.step()
        else:
            optimizer.step()
        oracle.step()
    close(model.state_dict(), plain.state_dict())

    optimizer.zero_grad()
    for batch in range(2):
        loss_of(model, 0, batch).backward()
    with check.assertRaisesRegex(AssertionError, "zero_grad"):
        optimizer.zero_grad()
    optimizer.synchronize()
    with check.assertWarnsRegex(UserWarning, "skip_synchronize"):
        optimizer.step()
    with check.assertRaises(ValueError):
        hvd.DistributedOptimizer(oracle, plain[0].named_parameters())


def shared():
    with check.assertRaises(ValueError):
        hvd.rank()
    hvd.init()
    facts = hvd.size(), hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()
    check.assertEqual(facts, (3, hvd.rank(), 3, 0, 1))
    for part in (collectives, gradients, optimizers):
        part(hvd.rank())
    with check.assertRaisesRegex(Exception, r"(?s)\[1\].*\[2\]|\[2\].*\[1\]"):
        hvd.allreduce(torch.ones(1 + (hvd.rank() == 2)))
    print("passed", flush=True)


def everything():
    shared()
    check.assertTrue(hvd.is_homogeneous())
    layer = nn.Linear(1, 1, bias=False)
    sgd = torch.optim.SGD(layer.parameters(), lr=1.0)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(sgd, 0.5)
    optimizer = hvd.DistributedOptimizer(sgd, gradient_predivide_factor=2)
    hvd.broadcast_optimizer_state(optimizer, 0)
    nn.init.zeros_(layer.weight)
    for _ in range(2):
        optimizer.zero_grad()
        optimizer.step(lambda: (layer.weight.sum() * hvd.rank()).backward())
        scheduler.step()
    check.assertEqual(layer.weight.item(), -1.5)
    with check.assertRaisesRegex(AssertionError, "more than backward_passes_per_step"):
        for _ in range(2):
            layer.weight.sum().backward()
    optimizer.synchronize()
    with check.assertRaisesRegex(AttributeError, "has no SyncBatchNorm"):
        hvd.SyncBatchNorm(2)
    check.assertTrue(hvd.gloo_built() and hvd.mpi_enabled() != hvd.gloo_enabled() and not hvd.rocm_built())
    hvd.nccl_built()
    if hvd.rank() == 0:  # The others have not come yet, so the first is still under way.
        first = hvd.allreduce_async(torch.ones(1), name="twice")
        with check.assertRaisesRegex(ValueError, "still under way"):
            hvd.allreduce_async(torch.ones(1), name="twice")
    hvd.barrier()
    hvd.synchronize(first if hvd.rank() == 0 else hvd.allreduce_async(torch.ones(1), name="twice"))
    with check.assertRaisesRegex(NotImplementedError, "Adasum"):
        hvd.allreduce(torch.ones(1), op=hvd.Adasum)
    with check.assertRaisesRegex(ValueError, "don't share 6 rows"):
        hvd.alltoall(values(0), [1, 1, 1])
    hvd.shutdown()


def wait_for_each_other():
    hvd.init()
    hvd.allreduce(torch.ones(1), name=f"of rank {hvd.rank()}")


class Horovod(Case):
    def test_all_calls(self):
        self.assertEqual(self.succeeds(launch(3, "mpi") + program(everything)).count("passed"), 3)

    def test_names_that_never_match_are_no_hang(self):
        self.fails_with("rank 0: 'of rank 0'.*rank 1: 'of rank 1'", launch(2) + program(wait_for_each_other))


if __name__ == "__main__":
    main()
