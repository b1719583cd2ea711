"""Reads the source of a loop over steps, to tell the variables that steer training from those that only report it.

    for step in run.steps(...):
        beta = min(1.0, beta + rise)       # `beta` and `rise` steer, since they reach the loss.
        for x in step:
            run.backward(loss_of(x, beta))
        done += 1                          # `done` does not.
        print(done)

A variable is written as the program writes it, such as `beta` or `self.beta`.
"""

import ast
import contextlib
import linecache
from collections.abc import Callable, Iterator
from typing import NamedTuple

_OPTIMIZER_OPTIONS = ("lr", "momentum", "betas", "weight_decay")


def _variables(node: ast.AST, context: type[ast.expr_context] = ast.expr_context) -> set[str]:
    owner = node
    while isinstance(owner, ast.Attribute):
        owner = owner.value
    if isinstance(node, ast.Name | ast.Attribute) and isinstance(owner, ast.Name):
        return {ast.unparse(node)} if isinstance(node.ctx, context) else set()
    return {name for child in ast.iter_child_nodes(node) for name in _variables(child, context)}


class _Statement(NamedTuple):
    node: ast.AST
    conditions: set[str]  # The variables in the headers of the blocks around it.
    is_in_turn: bool

    def assigns(self) -> set[str]:
        return _variables(self.node, ast.Store)


def _statements(block: list[ast.AST], step: str, conditions: set[str], is_in_turn: bool) -> Iterator[_Statement]:
    for node in block:
        parts = list(ast.iter_child_nodes(node))
        inner: list[ast.AST] = [one for one in parts if isinstance(one, ast.stmt | ast.excepthandler | ast.match_case)]
        if inner:
            header = {name for part in parts if part not in inner for name in _variables(part)}
            takes_turns = isinstance(node, ast.For) and step in header
            yield from _statements(inner, step, conditions | header, is_in_turn or takes_turns)
        else:
            yield _Statement(node, conditions, is_in_turn)


def _trains(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(attr="backward" | "accumulate" | "step" | "add_param_group")):
            return True
        case ast.Subscript(ctx=ast.Store(), slice=ast.Constant(value=key)):
            return key in _OPTIMIZER_OPTIONS
        case ast.Attribute(ctx=ast.Store(), value=owner):
            return ast.unparse(owner) != "self"
    return False


class Loop:
    def __init__(self, node: ast.For) -> None:
        self._node = node
        self._step = ast.unparse(node.target.elts[-1] if isinstance(node.target, ast.Tuple) else node.target)
        self._statements = list(_statements([*node.body], self._step, set(), is_in_turn=False))

    def _reaching(self, matters: Callable[[ast.AST], bool]) -> set[str]:
        found: set[str] = set()
        new = [one for one in self._statements if any(map(matters, ast.walk(one.node)))]
        while more := {name for one in new for name in _variables(one.node) | one.conditions} - found:
            found |= more
            new = [one for one in self._statements if one.assigns() & more]
        return found

    def steering(self, is_trained: Callable[[str], bool]) -> set[str]:
        """Those that may change the training or end it. `is_trained` knows the modules and optimizers."""

        def matters(node: ast.AST) -> bool:
            called = [node.func, *node.args] if isinstance(node, ast.Call) else []
            may_train = any(name == self._step or is_trained(name) for name in map(ast.unparse, called))
            return may_train or _trains(node) or isinstance(node, ast.Break | ast.Continue)

        return self._reaching(matters) - {name for one in self._statements if one.is_in_turn for name in one.assigns()}

    def is_latch(self, name: str) -> bool:
        """Whether it changes only after a test of itself, as in `if stage != wanted: stage = wanted`."""
        tests = [one.conditions for one in self._statements if name in one.assigns()]
        return bool(tests) and all(name in conditions for conditions in tests)

    def guards_of_new_groups(self) -> set[str]:
        adding = (one for one in self._statements if ".add_param_group(" in ast.unparse(one.node))
        return {name for one in adding for name in one.conditions}

    def at_epoch_ends(self) -> set[str]:
        """What the loop uses only once an epoch, so that a resume in the middle of one misses it."""
        rare = (one for one in self._statements if f"{self._step}.ends_epoch" in one.conditions)
        return {name for one in rare for name in _variables(one.node)}

    def counters_of_turns(self) -> tuple[list[str], list[str]]:
        """In a loop over Accelerate's batches, what grows with each: those that steer the training, and the others."""
        counters, anew = set(), set()
        match self._node:
            case ast.For(target=ast.Tuple(elts=[ast.Name(id=index), _]), iter=ast.Call(func=ast.Name(id="enumerate"))):
                counters.add(index)
        once_a_step = False
        for one in self._statements:
            guarded = any(name.endswith(".sync_gradients") for name in one.conditions)
            once_a_step |= guarded and isinstance(one.node, ast.Continue)
            if not isinstance(one.node, ast.AugAssign):
                anew |= one.assigns()
            elif not guarded and not once_a_step:
                counters |= one.assigns()
        steering = self._reaching(lambda node: _trains(node) or isinstance(node, ast.Break))
        sums = {name for one in self._statements for name in one.assigns()}
        return sorted((counters - anew) & steering), sorted((counters - anew) & sums - steering)

    def steering_index(self) -> str | None:
        """The `i` of `for i, step in enumerate(...)`, if it certainly changes the training."""
        match self._node:
            case ast.For(
                target=ast.Tuple(elts=[ast.Name(id=index), _]),
                iter=ast.Call(func=ast.Name(id="enumerate"), args=[_] | [_, ast.Constant()], keywords=[]),
            ) if not any(index in _variables(one, ast.Store) for one in self._node.body):
                return index if index in self._reaching(_trains) else None
        return None


def loop_over(file: str, line: int) -> Loop | None:
    """The loop over what is called in that line, if its source is at hand."""
    nodes: list[ast.AST] = []
    with contextlib.suppress(SyntaxError):  # The file may have been edited since the program started.
        nodes += ast.walk(ast.parse("".join(linecache.getlines(file))))

    def spans_line(node: ast.expr) -> bool:
        return node.lineno <= line <= (node.end_lineno or 0)

    assignments = (node for node in nodes if isinstance(node, ast.Assign) and spans_line(node.value))
    holders = {name for node in assignments for name in _variables(node, ast.Store)}
    loops = [
        node
        for node in nodes
        if isinstance(node, ast.For)
        if spans_line(node.iter) or (node.lineno > line and holders & _variables(node.iter))
    ]
    return Loop(min(loops, key=lambda node: node.lineno)) if loops else None
