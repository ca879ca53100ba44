"""Writing to a tensor gives it that call's autograd graph, which the next call must not inherit.

A repro bundle holds a copy of this.
"""

from typing import Any

import torch

from .tensors import base_of, has_address, replaced, tensors_in


class FirstGraphs:
    """Gives a workload's arguments the graphs that they had before any call."""

    def __init__(self, given: list[torch.Tensor], written: list[torch.Tensor]) -> None:
        self._without = [t for t in map(base_of, given) if not t.requires_grad]
        # Such as a copy of an input, from `prepare`. A copy of that holds on to its graph.
        derived = [t for t in map(base_of, written) if t.grad_fn is not None]
        self._derived = list(filter(has_address, derived))
        self._last_steps = [tensor.grad_fn for tensor in self._derived]
        self.copies = [tensor.clone() for tensor in self._derived]

    def put_back(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns the arguments for the next call. They lie in the same memory."""
        for index, tensor in enumerate(self._derived):
            if tensor.grad_fn is not self._last_steps[index]:
                self._last_steps[index] = tensor.detach_().copy_(self.copies[index]).grad_fn
        detached = [tensor.detach_() for tensor in self._without if tensor.grad_fn is not None]
        if not detached:
            return arguments
        return tuple(_with_new_views(argument, detached) for argument in arguments)


def _with_new_views(argument: Any, bases: list[torch.Tensor]) -> Any:
    """torch cannot detach a view in place."""
    views = {
        id(tensor): tensor._view_func(tensor._base)  # type: ignore[attr-defined]
        for tensor in tensors_in(argument)
        if any(tensor._base is base for base in bases)
    }
    return replaced(argument, views) if views else argument
