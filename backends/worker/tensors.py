"""Tensors among plain values, in tuples, lists, dicts, dataclasses and modules."""

import copy
import ctypes
import dataclasses
import functools
import inspect
import zlib
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

import torch
from torch.nn import Module, Parameter

# What a copy of a module has of its own. It shares the rest, such as an extension or a kernel.
_COPIED_WITH_A_MODULE = (Module, dict, list, tuple, set, functools.partial)


def leaves(value: Any) -> list[Any]:
    """A module is one, and the tensors that it holds follow it."""
    parts = _parts(value)
    if parts is None:
        return [] if value is None else [value]
    found = [leaf for _, part in parts for leaf in leaves(part)]
    return [value, *found] if isinstance(value, Module) else found


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def modules_in(value: Any) -> list[Module]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Module)]


def module_state(value: Any) -> list[torch.Tensor]:
    """What the modules in it hold beside their parameters. A call is free to update that."""
    return [tensor for tensor in tensors_in(modules_in(value)) if not isinstance(tensor, Parameter)]


def parameter_names(function: Callable[..., Any]) -> list[str]:
    """Of those that can be given by position."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is not written in Python
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def tensor_names(arguments: tuple[Any, ...], names: list[str]) -> list[str]:
    """One for each of `tensors_in(arguments)`, such as `x` or `layer.weight`."""
    names = names + [f"arguments.{index}" for index in range(len(names), len(arguments))]
    return [name for pair in zip(names, arguments, strict=False) for name in _paths(*pair)]


def _paths(name: str, value: Any) -> list[str]:
    if isinstance(value, torch.Tensor):
        return [name]
    return [path for key, part in _parts(value) or () for path in _paths(f"{name}.{key}", part)]


def _parts(value: Any) -> Iterable[tuple[object, Any]] | None:
    """What it holds, each with its key. None if it is not looked into."""
    if isinstance(value, torch.Tensor):
        return None
    if isinstance(value, tuple | list):
        return enumerate(value)
    if isinstance(value, Mapping):
        return [(key, value[key]) for key in sorted(value, key=str)]
    if isinstance(value, Module):
        return _held_by(value).items()
    return tensor_fields(value).items() or None


def tensor_fields(value: Any) -> dict[str, Any]:
    """The fields of a dataclass that holds a tensor. Anything else has none."""
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {}
    if hasattr(value, "__dict__"):
        fields = dict(vars(value))
    else:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return fields if tensors_in(list(fields.values())) else {}


def _held_by(module: Module) -> dict[str, torch.Tensor]:
    """Its parameters, its buffers, and the tensors that are only attributes. Each is there once."""
    named: list[tuple[str, Any]] = [*module.named_parameters(), *module.named_buffers()]
    for prefix, part in module.named_modules():
        for key, item in vars(part).items():
            name = f"{prefix}.{key}".lstrip(".")
            named.append((name, item))
            if isinstance(item, tuple | list | dict):
                named += [(f"{name}.{inner}", each) for inner, each in _parts(item) or ()]
    first: dict[int, tuple[str, torch.Tensor]] = {}
    for name, item in named:
        if isinstance(item, torch.Tensor):
            first.setdefault(id(item), (name, item))
    return dict(first.values())


def map_tensors(convert: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """A copy of it with its tensors converted. One that is there twice stays one tensor."""
    copies: dict[int, Any] = {}
    for module in modules_in(value):
        _copy_module(convert, module, copies)
    return _mapped(convert, value, copies)


def replaced(value: Any, by_identity: dict[int, torch.Tensor]) -> Any:
    """A copy of it with other tensors in place of some. Its modules stay as they are."""
    return _mapped(lambda tensor: tensor, value, dict(by_identity))


def _mapped(
    convert: Callable[[torch.Tensor], torch.Tensor], value: Any, copies: dict[int, Any]
) -> Any:
    if isinstance(value, torch.Tensor) and id(value) not in copies:
        copies[id(value)] = convert(value)
    if isinstance(value, torch.Tensor | Module):
        return copies.get(id(value), value)
    if isinstance(value, MutableMapping):
        converted = copy.copy(value)
        for key, item in value.items():
            converted[key] = _mapped(convert, item, copies)
        return converted
    if isinstance(value, tuple | list):
        items = [_mapped(convert, item, copies) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if fields := tensor_fields(value):
        value = copy.copy(value)
        for name, item in fields.items():
            object.__setattr__(value, name, _mapped(convert, item, copies))  # it may be frozen
    return value


def _copy_module(
    convert: Callable[[torch.Tensor], torch.Tensor], module: Module, copies: dict[int, Any]
) -> None:
    """Adds it and its tensors to `copies`, which is by the original's identity."""
    for tensor in tensors_in(module):
        if id(tensor) in copies:
            continue
        converted = convert(tensor)
        if isinstance(tensor, Parameter):
            attributes = vars(tensor) | vars(converted)
            converted = Parameter(converted, converted.requires_grad)
            vars(converted).update(attributes)
        copies[id(tensor)] = converted
    for part in module.modules():
        if isinstance(part, torch.jit.ScriptModule):  # it copies itself
            continue
        for item in vars(part).values():
            inside = _parts(item) if isinstance(item, tuple | list | dict) else None
            for each in (item, *dict(inside or ()).values()):
                is_method = inspect.ismethod(each) and isinstance(each.__self__, Module)
                if not (is_method or isinstance(each, _COPIED_WITH_A_MODULE)):
                    copies.setdefault(id(each), each)
    for part in copy.deepcopy(module, copies).modules():
        if isinstance(part, torch.nn.RNNBase):
            part.flatten_parameters()  # as `to` does, or cuDNN would gather them in every call


def map_storages(
    convert: Callable[[torch.Tensor], torch.Tensor], value: Any, *, as_bytes: bool = False
) -> Any:
    """As `map_tensors`, but strides, offsets and shared storage survive.

    `convert` may be given a whole storage as a flat tensor. With `as_bytes` that is of bytes, so
    that views of several dtypes stay together; `convert` must then keep the dtype.
    """
    groups: dict[object, dict[int, torch.Tensor]] = {}
    for tensor in tensors_in(value):
        key: object = id(tensor)
        if is_dense(tensor) and tensor.numel() and not (tensor.is_conj() or tensor.is_neg()):
            key = tensor.untyped_storage().data_ptr(), None if as_bytes else tensor.dtype
        groups.setdefault(key, {})[id(tensor)] = tensor
    converted: dict[int, torch.Tensor] = {}
    for key, group in groups.items():
        first = next(iter(group.values()))
        if key == id(first) or (len(group) == 1 and _is_its_whole_storage(first)):
            converted[id(first)] = convert(first)
            continue
        flat = first.detach().as_strided((1,), (1,), 0)
        flat = flat.view(torch.uint8) if as_bytes else flat
        length = first.untyped_storage().nbytes() // flat.element_size()
        whole = convert(flat.as_strided((length,), (1,), 0))
        for identity, tensor in group.items():
            typed = whole
            if as_bytes:
                typed = whole[: length - length % tensor.element_size()].view(tensor.dtype)
            view = typed.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            # `data` has a version of its own, so a write to one view is not seen in the others'.
            converted[identity] = view.data.requires_grad_(tensor.requires_grad)
    return map_tensors(lambda tensor: converted[id(tensor)], value)


def _is_its_whole_storage(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is an ordinary tensor: not sparse, nested, quantized or of a subclass."""
    if type(tensor) not in (torch.Tensor, Parameter):
        return False
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)


def has_address(tensor: torch.Tensor) -> bool:
    return is_dense(tensor) and tensor.device.type in ("cpu", "cuda")


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Gives it other values in the same memory. Where it has an address, its version stays."""
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        if has_address(tensor):
            tensor = tensor.data
            for dim, stride in enumerate(tensor.stride()):
                if stride == 0 and tensor.shape[dim] > 1:  # torch refuses to write an expanded one
                    tensor, values = tensor.narrow(dim, 0, 1), values.narrow(dim, 0, 1)
        tensor.copy_(values)


def as_arguments(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def checksum(tensor: torch.Tensor) -> int:
    """Of the exact bits, so that NaN equals NaN. Needs no NumPy."""
    dense = to_host(tensor).contiguous()
    content = memory_at(dense, dense.numel() * dense.element_size())
    return zlib.crc32(content, zlib.crc32(str(dense.shape).encode()))


def memory_at(tensor: torch.Tensor, size: int) -> memoryview:
    """So many bytes from its first element on. It must be on the host, and outlive them."""
    content = (ctypes.c_char * size).from_address(tensor.data_ptr()) if size else b""
    return memoryview(content).cast("B")


def share_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    if base_of(first) is base_of(second):
        return True
    if first.device != second.device or first.device.type not in ("cpu", "cuda"):
        return False  # lazy tensors have no address
    if first.layout != torch.strided or second.layout != torch.strided:
        return False
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base
