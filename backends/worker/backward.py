"""The backward pass of a forward function. A repro bundle holds a copy of this."""

import time
from typing import Any

import torch

from ..protocol import CaseError
from .tensors import checksum, has_address, leaves, overwrite, replaced, to_host

# Not the inputs' own numbers: along its input, a norm's gradient is zero.
_SEED_STEP = 2**31 - 19


class Backward:
    """Takes a call's outputs, and leaves gradients on the tensors that they came from."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        # The outputs that the next pass starts from, by position among all of them.
        self._roots: dict[int, torch.Tensor] = {}
        # By the same position: what the pass is given, and the copies from which that is restored.
        self.upstream: dict[int, torch.Tensor] = {}
        self.snapshots: dict[int, torch.Tensor] = {}
        # A pass may write over an output that it saved, so the first on any values copies them.
        self._copies: dict[int, torch.Tensor] | None = None
        self._has_compared_copies = False
        # On a lazy device a copy changes what is compiled, so none is made until a check fails.
        self.may_hide_outputs = False
        self._copies_every_output = False
        # The time spent on both kinds of copy, which is no part of a call.
        self.preparing_s = 0.0

    @property
    def is_ready(self) -> bool:
        return bool(self._roots)

    def start_from(self, outputs: Any) -> None:
        self._roots = roots_among(outputs)
        if not self._roots:
            raise CaseError(
                "wrong",
                "none of its outputs has a backward pass",
                advice="Give it one, as with a torch.autograd.Function, or set `modes: [forward]`",
            )
        for index, root in self._roots.items():
            if index not in self.upstream or self.upstream[index].shape != root.shape:
                self._add_upstream(index, root)
        if self._copies is None:
            started = time.perf_counter()
            self._copies = {
                index: _copy_of_output(root)
                for index, root in self._roots.items()
                if has_address(root) or self._copies_every_output
            }
            self.may_hide_outputs = len(self._copies) < len(self._roots)
            self.preparing_s += time.perf_counter() - started

    def run(self) -> None:
        roots, self._roots = self._roots, {}
        torch.autograd.backward(list(roots.values()), [self.upstream[index] for index in roots])

    def restore(self) -> None:
        self._roots = {}
        for index, gradient in self.upstream.items():
            overwrite(gradient, self.snapshots[index])

    def reseed(self, seed: int) -> None:
        """Other upstream gradients, in the same memory."""
        self._seed = seed
        for index, snapshot in self.snapshots.items():
            snapshot.copy_(self._draw(index, snapshot))

    def forget_outputs(self) -> None:
        """For when the inputs have changed."""
        self._copies, self._has_compared_copies = None, False

    def copy_every_output(self) -> None:
        """From the next pass on."""
        self._copies_every_output = True
        self.forget_outputs()

    def as_returned(self, outputs: Any) -> Any:
        """`outputs`, with a copy in place of each that the backward pass writes over."""
        if not self._copies:
            return outputs
        given = leaves(outputs)
        copies = {i: copy for i, copy in self._copies.items() if i < len(given)}
        if not self._has_compared_copies:
            copies = {i: copy for i, copy in copies.items() if checksum(copy) != checksum(given[i])}
            self._copies, self._has_compared_copies = copies, True
        if not copies:
            return outputs
        return replaced(outputs, {id(given[index]): copy for index, copy in copies.items()})

    @property
    def overwrites_outputs(self) -> bool:
        """Known once a call has been checked."""
        return self._has_compared_copies and bool(self._copies)

    def _add_upstream(self, index: int, root: torch.Tensor) -> None:
        started = time.perf_counter()
        values = self._draw(index, root)
        if has_address(root):
            self.upstream[index] = torch.empty_like(root).copy_(values)  # with the output's strides
            self.snapshots[index] = self.upstream[index].clone()
        else:
            self.upstream[index] = values.to(root.device, copy=True)
            self.snapshots[index] = values
        self.preparing_s += time.perf_counter() - started

    def _draw(self, index: int, like: torch.Tensor) -> torch.Tensor:
        """The same values for the variant and the reference, whatever their dtypes."""
        generator = torch.Generator().manual_seed((self._seed + (index + 1) * _SEED_STEP) % 2**32)
        shape = (*like.shape, 2) if like.is_complex() else like.shape
        values = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        if values.numel() == 1:  # a loss's: near 0 it would hide every fault, and near 1 its own
            values = torch.full_like(values, 1.25 + abs(float(values)))
        values = values.bfloat16().half()
        if like.is_complex():
            values = torch.view_as_complex(values.double())
        return values.to(like.dtype)


def _copy_of_output(root: torch.Tensor) -> torch.Tensor:
    # A lazy copy shares its buffer, which an in-place operator then donates.
    return (root.detach() if has_address(root) else to_host(root)).clone().requires_grad_()


def roots_among(outputs: Any) -> dict[int, torch.Tensor]:
    """By position, those from which a backward pass starts."""
    return {
        index: leaf
        for index, leaf in enumerate(leaves(outputs))
        if isinstance(leaf, torch.Tensor) and leaf.requires_grad
    }


def differentiate_reference(outputs: Any, seed: int) -> Any:
    """Leaves the gradients that a variant must, and returns the outputs as they were."""
    if not roots_among(outputs):
        raise CaseError(
            "crashed",
            "no output of the reference depends on an input that requires a gradient",
            advice="Name those inputs in the kernel's file, as in `requires_grad: [x, weight]`",
        )
    backward = Backward(seed)
    backward.start_from(outputs)
    backward.run()
    return backward.as_returned(outputs)
