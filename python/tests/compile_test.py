"""A compiled model keeps its bits, or its run says that it doesn't. TEST_COMPILER=inductor tests the real compiler."""

import json
import os
import signal

import torch
from torch import nn

import lockstep
from lockstep import _compiler
from programs_for_test import Case, digest, launch, main, program


def compiler_double(graph, inputs):
    """A test double that needs no C++ compiler. Like Inductor, it rounds a graph for any shape in its own way."""
    assert torch._inductor.config.deterministic, "Inductor would choose its kernels by timing them"
    assert torch.are_deterministic_algorithms_enabled(), "it would add atomically"
    factor = 1 + 2**-20 * any(isinstance(one, torch.SymInt) for one in inputs)
    return lambda *arguments: [output * factor for output in graph(*arguments)]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.mix = nn.Embedding(50, 16), nn.Linear(16, 48)

    def forward(self, text):
        q, k, v = self.mix(self.tokens(text)).chunk(3, -1)
        return ((q @ k.mT / 4).softmax(-1) @ v).square().mean()


def train(out, lengths=(37, 21), kill_at=None, dynamic=None, warm_up=False, most_graphs=None, threads=1):
    if most_graphs:
        _compiler.MOST_GRAPHS = torch._dynamo.config.recompile_limit = most_graphs
    torch.manual_seed(0)
    model, texts = Attention(), torch.randint(50, (26, max(lengths)))  # The last batch is short.
    backend = os.environ.get("TEST_COMPILER", compiler_double)
    compiled = torch.compile(model, backend=backend, dynamic=dynamic)
    torch.use_deterministic_algorithms(warm_up, warn_only=warm_up)  # So that the run could use what this compiles.
    for length in lengths if warm_up else ():
        compiled(texts[:4, :length].contiguous())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with lockstep.Run(compiled, optimizer, replicas=2, out=out, checkpoint_every=1, threads=threads) as run:
        for step in run.steps(texts, batch_size=4, epochs=2):
            if step.index == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            for text in step:
                length = lengths[0] if len(text) < 4 else lengths[(step.index + step.replica) % len(lengths)]
                run.backward(compiled(text[:, :length].contiguous()))
            optimizer.step()
    assert torch._dynamo.config.automatic_dynamic_shapes, "the run has left its settings behind"


class Compiled(Case):
    def train(self, name, processes=1, **options):
        out = self.folder / name
        output = self.succeeds(launch(processes) + program(train, out=str(out), **options))
        return digest(out), json.loads((out / "summary.json").read_text())["replayable"], output

    def test_varying_shapes_keep_the_bits_on_any_placement_and_across_a_kill(self):
        expected, replayable, _ = self.train("alone")
        self.assertTrue(replayable)
        self.assertEqual(self.train("two", 2)[0], expected)
        self.fails_with("", program(train, out=str(self.folder / "killed"), kill_at=5))
        self.assertEqual(self.train("killed")[0], expected)
        self.assertEqual(self.train("warm", warm_up=True)[:2], (expected, True))

    def test_several_threads_keep_the_bits(self):
        self.assertEqual(*(self.train(str(processes), processes, lengths=(37,), threads=2)[:2] for processes in (1, 2)))

    def test_dynamic_shapes_end_the_promise_in_the_first_step(self):
        out = self.folder / "dynamic"
        self.fails_with(
            r"does not promise the same bits.*forward.*dynamic=True",
            program(train, out=str(out), dynamic=True, kill_at=1),
        )
        self.assertFalse(json.loads((out / "summary.json").read_text())["replayable"])

    def test_too_many_shapes_end_the_promise(self):
        _, replayable, output = self.train("many", 2, lengths=(5, 6, 7), most_graphs=2)
        self.assertFalse(replayable)
        self.assertEqual(output.count("has made 2 graphs of forward"), 1, output)


if __name__ == "__main__":
    main()
