"""Seeded inputs."""

import hashlib
import random
import sys
from pathlib import Path
from typing import Any

import torch

from ..protocol import Case, CaseError, Shape
from . import tensors, user_code


def make_inputs(case: Case, shape: Shape) -> tuple[Any, ...]:
    function = user_code.find(case.variant.inputs)
    seed(case.measure.seed)
    saved = None
    if case.inputs_dir:
        saved = torch.load(_saved(case.inputs_dir, case, shape), weights_only=False)
    if isinstance(saved, tuple):
        return saved
    inputs = tensors.as_arguments(user_code.call_with_shape(function, shape, case.mode))
    _refuse_what_cannot_move(inputs)
    if case.mode != "forward":
        _require_gradients(case, inputs)
    if saved is None:
        return inputs
    values = dict(zip(map(id, tensors.tensors_in(inputs)), saved, strict=True))
    return tuple(tensors.map_tensors(lambda tensor: values[id(tensor)], inputs))


def _refuse_what_cannot_move(inputs: tuple[Any, ...]) -> None:
    for leaf in tensors.leaves(inputs):
        if isinstance(leaf, torch.optim.Optimizer):
            reason = "`inputs` returns an optimizer, which cannot follow its module to the device"
            raise CaseError("crashed", reason, advice="Make it in `prepare`")
    for tensor in tensors.tensors_in(tensors.modules_in(inputs)):
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            reason = "`inputs` returns a module whose weights have no values yet"
            raise CaseError("crashed", reason, advice="Call a lazy module once before returning it")


def _require_gradients(case: Case, inputs: tuple[Any, ...]) -> None:
    for name in case.variant.requires_grad:
        names = tensors.parameter_names(user_code.find(case.variant.reference))
        argument = inputs[user_code.position_of(name, names, len(inputs), "requires_grad")]
        state = set(map(id, tensors.module_state(argument)))
        for tensor in tensors.tensors_in(argument):
            if (tensor.is_floating_point() or tensor.is_complex()) and id(tensor) not in state:
                tensor.requires_grad_()


def save_inputs(case: Case, folder: str) -> None:
    """For the other side of a comparison, whose own `inputs` gives different ones."""
    for shape in (case.shape, case.checked_shape):
        if not _saved(folder, case, shape).exists():
            torch.save(make_inputs(case, shape), _saved(folder, case, shape))


def save_as(inputs: tuple[Any, ...], case: Case) -> None:
    """Makes them what `make_inputs` gives at the checked shape of a case with an `inputs_dir`."""
    assert case.inputs_dir
    kept: object = inputs
    if tensors.modules_in(inputs):  # which may not be pickled, so `inputs` makes them again
        kept = [t.detach().requires_grad_(t.requires_grad) for t in tensors.tensors_in(inputs)]
    torch.save(kept, _saved(case.inputs_dir, case, case.checked_shape))


def _saved(folder: str, case: Case, shape: Shape) -> Path:
    return Path(folder, "inputs.pt" if shape == case.shape else "checked-inputs.pt")


def seed(value: int) -> None:
    random.seed(value)
    # For each kind of device that has not started, torch would format the whole stack.
    limit, sys.tracebacklimit = getattr(sys, "tracebacklimit", None), 0
    try:
        torch.manual_seed(value)
    finally:
        sys.tracebacklimit = limit
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(value)


def checksums(inputs: tuple[Any, ...]) -> list[int]:
    return [tensors.checksum(tensor) for tensor in tensors.tensors_in(inputs)]


def version(case: Case, inputs: tuple[Any, ...]) -> str:
    """Changes with the definition of the inputs, but not with torch's random numbers."""
    code = user_code.code_structure(user_code.find(case.variant.inputs))
    layout = [_layout(leaf, case) for leaf in tensors.leaves(inputs)]
    return _digest([case.measure.seed, code, layout])


def values_digest(case: Case, inputs: tuple[Any, ...]) -> str:
    """Equal for equal inputs, however the function that made them is worded."""
    leaves = tensors.leaves(inputs)
    floats = [leaf for leaf in leaves if isinstance(leaf, float)]
    return _digest([checksums(inputs), floats, [_layout(leaf, case) for leaf in leaves]])


def module_digests(case: Case, inputs: tuple[Any, ...]) -> dict[str, str]:
    """They tell whether the benchmark or the code under test has changed the inputs' modules.

    `asked` is the code of `inputs` and the layout of all else that it gives. `kinds` is what the
    modules are made of, whatever their sizes and number, and `settings` has their attributes too.
    """
    modules = tensors.modules_in(inputs)
    if not modules:
        return {}
    held = set(map(id, tensors.leaves(modules)))
    others = [_layout(leaf, case) for leaf in tensors.leaves(inputs) if id(leaf) not in held]
    code = user_code.code_structure(user_code.find(case.variant.inputs))
    kinds, settings = [], []
    for part in (part for module in modules for part in module.modules()):
        named = [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)]
        kinds.append((type(part).__qualname__, *(name for name, _ in named)))
        settings.append([pair for pair in vars(part).items() if _is_plain(pair[1])])
    return {
        "asked": _digest([code, others]),
        "kinds": _digest(sorted(set(kinds))),
        "settings": _digest([kinds, settings]),
    }


def _is_plain(value: object) -> bool:
    return all(isinstance(leaf, int | float | str) for leaf in tensors.leaves(value))


def _digest(described: object) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()[:12]


def _layout(value: object, case: Case) -> object:
    if isinstance(value, torch.Tensor):
        strides = value.stride() if value.layout == torch.strided else None
        layout = str(value.dtype), tuple(value.shape), strides
        return layout if case.mode == "forward" else (*layout, value.requires_grad)
    # A float may have been drawn at random, and an object's text may hold its address.
    return value if isinstance(value, int | str) else type(value).__name__
