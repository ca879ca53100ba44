"""Writes over a call's results, so that a later call cannot pass an old answer off as its own."""

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from . import outputs, tensors

# Finite, since a right kernel may multiply its buffer's old contents by zero.
_POISON = 30720.0
# Nothing says whether a kernel still holds memory that is not torch's, such as NumPy's.
_CALLS_FOR_FOREIGN_MEMORY = 4


def poison_for(answer: Tensor) -> Tensor:
    """Values that no check would take for it."""
    if answer.is_floating_point() or answer.is_complex():
        return torch.full_like(answer, min(_POISON, torch.finfo(answer.dtype).max))
    return (answer == 0).to(answer.dtype)  # 0 or 1, in case it is read as an index


def only_where_written(poison: Tensor, was_left: Tensor, answer: Tensor) -> Tensor:
    mixed = torch.where(was_left, outputs.comparable(answer), outputs.comparable(poison))
    return mixed.to(poison.dtype)


class Poisoned:
    """A result's memory, until it is used again. A kernel may take turns between several buffers.

    It does not hold that memory, or the next call could not be given it.
    """

    def __init__(self, result: Tensor) -> None:
        storage = result.untyped_storage()
        self.address = result.data_ptr()
        self._storage = StorageWeakRef(storage)  # type: ignore[no-untyped-call]
        is_torchs = not hasattr(storage, "resizable") or storage.resizable()  # since torch 2.3
        self._foreign = None if is_torchs else storage
        self._layout = result.storage_offset(), result.shape, result.stride()
        self._calls = 0

    def note_call(self) -> None:
        self._calls += 1
        if self._calls >= _CALLS_FOR_FOREIGN_MEMORY:
            self._foreign = None

    @property
    def may_be_freed(self) -> bool:
        """Its owner may have freed it, though the storage is held here. It must not be written."""
        return self._foreign is not None

    @property
    def is_freed(self) -> bool:
        return bool(self._storage.expired())  # type: ignore[no-untyped-call]

    def put_back(self, answer: Tensor) -> None:
        storage = torch.UntypedStorage._new_with_weak_ptr(self._storage.cdata)
        if storage is not None:
            empty = torch.empty(0, dtype=answer.dtype, device=storage.device)
            tensors.overwrite(empty.set_(storage, *self._layout), answer)
