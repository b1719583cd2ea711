"""Keeps torch.compile from tying a result to what the process has compiled before.

Left alone, Dynamo compiles the first shape that it meets, and at the second a graph for any shape, which then serves
both. The two graphs round differently, and the second is tuned to the sizes that it was made from. Which shapes a
process meets first is placement, so during a run each shape gets a graph of its own.
"""

import contextlib
from types import CodeType
from typing import Any

import torch
import torch._dynamo.config as dynamo
from torch._dynamo.convert_frame import register_bytecode_hook
from torch._dynamo.utils import counters
from torch._guards import CompileContext

# Of one function. Past this, compiling would take longer than training.
MOST_GRAPHS = 64


class CompilerGuard:
    """Holds from its making until `close`."""

    def __init__(self) -> None:
        if counters["stats"]["unique_graphs"]:
            torch.compiler.reset()
        self._most_graphs = max(MOST_GRAPHS, dynamo.recompile_limit)
        self._compiled: list[tuple[CodeType, Any, int]] = []
        self._undo = contextlib.ExitStack()
        # At these limits a function silently runs uncompiled, which rounds differently again.
        limits = ("recompile_limit", "accumulated_recompile_limit")
        self._undo.enter_context(dynamo.patch({name: getattr(dynamo, name) + self._most_graphs for name in limits}))
        # Or Inductor chooses kernels by timing them, and its threads on the CPU add in the order in which they finish.
        # Its own switch won't do, as Dynamo resets that to this one in each compilation.
        enabled, lenient = (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        self._undo.callback(torch.use_deterministic_algorithms, enabled, warn_only=lenient)
        torch.use_deterministic_algorithms(True, warn_only=lenient or not enabled)
        filling: Any = torch.utils.deterministic
        self._undo.callback(setattr, filling, "fill_uninitialized_memory", filling.fill_uninitialized_memory)
        filling.fill_uninitialized_memory = False
        self._static = self._undo.enter_context(contextlib.ExitStack())
        self._static.enter_context(dynamo.patch(automatic_dynamic_shapes=False))
        self._undo.enter_context(register_bytecode_hook(self._note))

    def close(self) -> None:
        self._undo.close()

    def take_doubt(self) -> str | None:
        """Why the bits depend on the placement, if something that was compiled since the last call makes them."""
        while self._compiled:
            code, context, most_graphs = self._compiled.pop()
            where = f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})"
            if context.shape_env_guards:
                doubt = (
                    f"torch.compile has made a graph of {where} for any shape, and its kernels depend on the first "
                    "shape that a process meets. To keep the bits, leave out dynamic=True and mark_dynamic."
                )
            elif context.compile_id.frame_compile_id + 1 >= most_graphs:
                doubt = (
                    f"torch.compile has made {most_graphs} graphs of {where}, and further shapes or values share "
                    "one. To keep the bits, pad the batches to fewer lengths, or raise "
                    "torch._dynamo.config.recompile_limit before you make the Run."
                )
            else:
                continue
            self._static.close()
            return doubt
        return None

    def _note(self, code: CodeType, new_code: CodeType) -> None:
        """The context gets its guards only after this hook."""
        self._compiled.append((code, CompileContext.get(), min(self._most_graphs, dynamo.recompile_limit)))
