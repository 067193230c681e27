"""Recording torch's forward and backward kernels, to replay them with no Keras or autograd in between.

That removes most of an eager step's cost, and unlike `torch.compile` needs no compiler or long warm-up.
"""

import functools
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

# These return what they were given, if the result has its layout.
_COPIES = {"alias", "clone", "detach", "expand", "slice", "view", "_to_copy", "_unsafe_view"}
# A tensor's method of the same name takes the same arguments, and costs half as much to call.
_METHODS = {
    *("abs", "add", "amax", "argmax", "bmm", "clamp", "div", "eq", "exp", "expand", "gather", "ge", "gt", "le", "lt"),
    *("index_select", "maximum", "mean", "minimum", "mm", "mul", "ne", "neg", "permute", "relu", "rsqrt", "select"),
    *("sqrt", "squeeze", "sub", "sum", "t", "transpose", "unsqueeze", "view"),
}
CAPTURES = {"captured": 0, "refused": 0}
_using_cuda = threading.RLock()


def between_captures(function: Callable) -> Callable:
    """torch allows one capture at a time, and no other CUDA work in the process meanwhile. So calls take turns."""
    if not torch.cuda.is_available():
        return function

    @functools.wraps(function)
    def in_turn(*arguments: Any) -> Any:
        with _using_cuda:
            return function(*arguments)

    return in_turn


def record(flat_fn: Callable, tensors: list) -> fx.GraphModule:
    # Aliases of one tensor would be recorded as one input. A copy also turns an inference tensor into a plain one.
    module = make_fx(flat_fn)(*(each.clone() if each.is_inference() else each.detach() for each in tensors))
    module.graph.eliminate_dead_code()
    _simplify(module)
    module.graph.eliminate_dead_code()
    for node in module.graph.nodes:
        if node.op == "call_function" and _name(node) in _METHODS and isinstance(node.args[0], fx.Node):
            is_arithmetic = _name(node) in ("add", "sub", "mul", "div") and isinstance(node.args[1], int | float)
            if is_arithmetic and (layout := _layout(node)) and layout[2] == torch.float32:
                # torch would turn the number into a tensor at every call.
                number = torch.tensor(node.args[1], dtype=torch.float32, device=layout[3])
                node.update_arg(1, _attribute(module, node, f"number_{node.name}", number))
            node.op = "call_method"
            node.target = _name(node)
    module.recompile()
    return module


def _simplify(module: fx.GraphModule) -> None:
    """Work out once whatever depends on no input, so that no constant is copied to the device, and drop repeats."""
    nodes = list(module.graph.nodes)
    overwritten = {_memory(node) for node in nodes if _is_in_place(node)}
    constants: dict[fx.Node, torch.Tensor] = {}
    earlier: dict[str, fx.Node] = {}
    for node in nodes:
        if node.op == "get_attr":
            constants[node] = getattr(module, node.target)
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.op != "call_function" or is_random or {*map(_memory, [node, *node.all_input_nodes])} & overwritten:
            continue
        if _name(node) == "ones_like" and (layout := _layout(node)):
            constants[node] = torch.ones(layout[0], dtype=layout[2], device=layout[3])
        elif all(each in constants for each in node.all_input_nodes):
            args, kwargs = fx.map_arg((node.args, node.kwargs), constants.get)
            constants[node] = node.target(*args, **kwargs)
        elif _name(node) in _COPIES and _layout(node) is not None and _layout(node) == _layout(node.args[0]):
            node.replace_all_uses_with(node.args[0])
        elif (first := earlier.setdefault(f"{node.target}{node.args}{node.kwargs}", node)) is not node:
            node.replace_all_uses_with(first)
    for node, value in constants.items():
        if isinstance(value, torch.Tensor) and any(user not in constants for user in node.users):
            node.replace_all_uses_with(_attribute(module, node, f"constant_{node.name}", value))


def _attribute(module: fx.GraphModule, before: fx.Node, name: str, value: torch.Tensor) -> fx.Node:
    setattr(module, name, value)
    with module.graph.inserting_before(before):
        return module.graph.create_node("get_attr", name)


def _name(node: fx.Node) -> str:
    return node.target.__name__.partition(".")[0]


def _is_in_place(node: fx.Node) -> bool:
    return hasattr(node.target, "_schema") and node.target._schema.is_mutable


def _memory(node: fx.Node) -> fx.Node:
    """The node that made the memory in which this one's result lies."""
    while getattr(node.target, "is_view", False) or node.target is operator.getitem or _is_in_place(node):
        if not isinstance(node.args[0], fx.Node):
            break
        node = node.args[0]
    return node


def _layout(node: fx.Node) -> tuple | None:
    value = node.meta.get("val")
    return (value.shape, value.stride(), value.dtype, value.device) if isinstance(value, torch.Tensor) else None


class CudaGraph:
    """Replays a recording as one launch, with its first `n_donated` results written over its first inputs.

    A CUDA graph reads fixed addresses. The data, which are the last `n_data` inputs and come from the host, are
    therefore copied into buffers, and it is captured again if any other input has moved.
    """

    def __init__(self, recording: Callable, tensors: list, n_donated: int, n_data: int) -> None:
        self._recording = recording
        self._n_donated = n_donated
        self._n_held = len(tensors) - n_data
        self._buffers = [each.clone() for each in tensors[self._n_held :]]
        self._held: list = []

    def __call__(self, *inputs: torch.Tensor) -> list:
        held = list(inputs[: self._n_held])
        for buffer, data in zip(self._buffers, inputs[self._n_held :], strict=True):
            buffer.copy_(data, non_blocking=True)
        if [*map(id, held)] != [*map(id, self._held)]:
            self._held = held
            self._replay = capture(self._run, warm_up=lambda: self._recording(*held, *self._buffers))
        self._replay()
        return [*held[: self._n_donated], *self._results[self._n_donated :]]

    def _run(self) -> None:
        self._results = list(self._recording(*self._held, *self._buffers))
        for old, new in zip(self._held[: self._n_donated], self._results, strict=False):
            old.copy_(new)


@contextmanager
def _deterministic() -> Iterator[None]:
    """Choose kernels that add in a fixed order, so that a seed's run can be repeated."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=only_warned or not was_on)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)


@_deterministic()
def capture(run: Callable[[], None], warm_up: Callable) -> Callable[[], None]:
    """A function that launches the kernels of `run`, which capturing does not execute."""
    if not torch.cuda.is_available():
        return run
    # cuBLAS and cuDNN set themselves up at their first call, which a capture does not allow.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    # The warm-up must not use up the random numbers of the call that follows.
    with torch.cuda.stream(stream), torch.random.fork_rng(range(torch.cuda.device_count())):
        warm_up()
    torch.cuda.current_stream().wait_stream(stream)
    try:
        # A capture that fails leaves its own stream current, until the outer context ends.
        # The mode keeps a capture from failing the CUDA calls of the user's other threads.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"),
        ):
            run()
    except RuntimeError:
        CAPTURES["refused"] += 1
        return run  # A kernel that waits for the device cannot be captured.
    CAPTURES["captured"] += 1
    return graph.replay
