"""A variant bound to its arguments on the device."""

import time
from collections.abc import Callable, Iterator
from time import perf_counter_ns  # bound before any kernel can replace it
from typing import TYPE_CHECKING, Any

import torch

from ..protocol import CaseError, Variant
from . import outputs, phases, tensors, user_code
from .answer import random_state
from .backward import Backward
from .graphs import FirstGraphs
from .inputs import checksums

if TYPE_CHECKING:
    from ..adapter import Adapter


def _once(given: list[torch.Tensor]) -> list[torch.Tensor]:
    return list({id(tensor): tensor for tensor in given}.values())


class _Buffers:
    """A module may put a new tensor in a buffer's place, and note its length in an attribute."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module, self._buffers = module, self.of(module)
        self._numbers = {k: v for k, v in vars(module).items() if isinstance(v, int | float)}

    @staticmethod
    def of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
        return dict(module.named_buffers(recurse=False))

    def put_back(self) -> None:
        if all(getattr(self._module, name) is old for name, old in self._buffers.items()):
            return
        for name, old in (self._buffers | self._numbers).items():
            setattr(self._module, name, old)


class Workload:
    """What an adapter times: `reset()` outside the clock, then `run()` inside it."""

    def __init__(self, adapter: "Adapter", variant: Variant, inputs: tuple[Any, ...]) -> None:
        self.adapter, self._variant = adapter, variant
        self._function = user_code.with_params(user_code.find(variant.fn), variant.params)
        self._replaced: list[Callable[..., Any]] = []
        # Whether `run` replays a recording, such as a CUDA graph, in place of the variant's code.
        self.is_recording = False
        self.mode = adapter.case.mode
        self.backward = None if self.mode == "forward" else Backward(adapter.case.measure.seed)
        # What a backward pass needs before it, outside the clock.
        self._untimed: Callable[[], object] = self.run_forward
        self._is_ready = False
        # What the last call returned.
        self.outputs: Any = None
        # The time that the variant's own `compile` function took.
        self.build_s = 0.0
        self.input_checksums = checksums(inputs)
        if adapter.has_strides:
            on_device = tensors.map_storages(adapter.to_device, inputs, as_bytes=True)
        else:
            on_device = tensors.map_tensors(adapter.to_device, inputs)
        # The tensors among the inputs. They differ from the arguments if there is a `prepare`.
        self.inputs = tensors.tensors_in(on_device)
        self._on_device = on_device
        self.arguments: tuple[Any, ...] = self.prepare()
        # The arguments as `prepare` left them, which a call may go on to change.
        self.prepared = tensors.leaves(self.arguments) if variant.prepare else []
        # Only a case's first trial calls `prepare` again.
        self.prepared_checksums = checksums(tuple(self.prepared)) if adapter.job.audits else []
        given = [on_device, self.arguments]
        # What a call may write: its modules' buffers, its results and its scratch.
        self.state = tensors.module_state(given)
        written, in_state = self._listed("mutates", variant.mutates), set(map(id, self.state))
        self.mutated = [tensor for tensor in written if id(tensor) not in in_state]
        self.clobbered = self._listed("clobbers", variant.clobbers)
        self.restored = _once([*self.state, *self.mutated, *self.clobbered])
        self._snapshots: list[torch.Tensor] = []
        modules = [part for module in tensors.modules_in(given) for part in module.modules()]
        self._buffers = [_Buffers(module) for module in modules if _Buffers.of(module)]
        given_tensors = _once(tensors.tensors_in(given))
        self._with_gradients = [t for t in given_tensors if t.requires_grad and t.is_leaf]
        self._graphs = FirstGraphs(given_tensors, self.restored)
        self._read_only_checksums: dict[int, int] = {}
        self.start_from_here(inputs_are_as_given=not variant.prepare)
        # Called by `reset` while the results of a call are still there.
        self.before_reset: Callable[[], None] | None = None
        self._has_results = False

    def prepare(self) -> tuple[Any, ...]:
        """Arguments for the inputs' present values."""
        arguments: tuple[Any, ...] = self._on_device
        if self._variant.prepare:
            arguments = tensors.as_arguments(user_code.find(self._variant.prepare)(*arguments))
        self.adapter.synchronize(arguments)
        return arguments

    def start_from_here(self, inputs_are_as_given: bool = False) -> None:
        """Takes the present values for those that a call must leave, or `reset` restore."""
        self.adapter.synchronize(self.arguments)
        self._snapshots = [self.adapter.snapshot(tensor) for tensor in self.restored]
        self._random_state = random_state()
        if self.backward:
            self.backward.forget_outputs()
        for index, tensor in enumerate(self.inputs):
            if any(tensors.share_memory(tensor, restored) for restored in self.restored):
                continue
            known = self.input_checksums[index]
            self._read_only_checksums[index] = (
                known if inputs_are_as_given else tensors.checksum(tensor)
            )

    def take_values(self, inputs: tuple[Any, ...]) -> None:
        """Writes the tensors among `inputs` over its own, which they must fit."""
        self.restore()
        for tensor, values in zip(self.inputs, tensors.tensors_in(inputs), strict=True):
            tensors.overwrite(tensor, values)
        self.input_checksums = checksums(inputs)
        self.start_from_here()

    def reseed(self, seed: int) -> None:
        """A backward pass gets the upstream gradients of that seed from its next call on."""
        if self.backward:
            self.backward.reseed(seed)

    @property
    def snapshots(self) -> list[torch.Tensor]:
        """The copies from which `reset` restores."""
        upstream = self.backward.snapshots.values() if self.backward else []
        return [*self._snapshots, *self._graphs.copies, *upstream]

    def gradients(self) -> list[torch.Tensor]:
        """Those that the last call left on the inputs."""
        return [t.grad for t in self.inputs if t.is_leaf and t.grad is not None]

    def has_drawn_numbers(self) -> bool:
        return random_state() != self._random_state

    def passes_inputs_on(self) -> bool:
        """Whether each input is among the arguments, and not only something derived from it."""
        arguments = tensors.tensors_in(self.arguments)
        return all(any(tensors.share_memory(a, b) for b in arguments) for a in self.inputs)

    def time_deferred_work(self) -> type | None:
        """If the last outputs compute when they are read, `run` reads them from now on."""
        kind = outputs.deferring_type(self.outputs)
        if not kind:
            return None
        computed = outputs.computed(self.outputs)
        if outputs.deferring_type(computed):  # it holds no values that could be checked
            return None
        self.outputs = computed
        self.replace_function(outputs.computing(self._function))
        return kind

    @property
    def function(self) -> Callable[..., Any]:
        return self._function

    def replace_function(self, function: Callable[..., Any]) -> None:
        """From now on `run` calls `function`, which must give the same outputs."""
        # Held, since a recording of the old function may have only the addresses of its memory.
        self._replaced.append(self._function)
        self._function = function

    def replace_with_recording(
        self, timed: Callable[..., Any], untimed: Callable[[], object] | None = None
    ) -> None:
        """`timed` replays all of `run`, and `untimed` the forward pass of the mode `backward`."""
        self.replace_function(timed)
        self._untimed = untimed or self._untimed
        self.is_recording = True

    def build(self) -> None:
        """Applies the variant's `compile` key."""
        compile_with = self._variant.compile
        if compile_with is True:
            keywords = self._variant.compile_options
            self._function = self.adapter.torch_compile(self._function, **keywords)
        elif compile_with:
            compile_function = user_code.with_params(
                user_code.find(compile_with), self._variant.params
            )
            phases.enter("compile")
            started = time.perf_counter()
            self._function = compile_function(*self.arguments)
            self.build_s = time.perf_counter() - started
            if not callable(self._function):
                raise TypeError(f"{compile_with} must return the compiled function")
            self.restore()  # it may have run the kernel
            self._random_state = random_state()

    def reset(self) -> None:
        """Makes it ready for a call: all that lies outside the clock."""
        if not self._is_ready:
            self.restore()
            self.get_ready()

    def restore(self) -> None:
        """Drops the last outputs and gradients, and restores what a call may write."""
        if self.before_reset and self._has_results:
            self.before_reset()
        self.outputs, self._has_results, self._is_ready = None, False, False
        for tensor in self._with_gradients:
            tensor.grad = None
        self.arguments = self._graphs.put_back(self.arguments)
        for buffers in self._buffers:
            buffers.put_back()
        for tensor, snapshot in zip(self.restored, self._snapshots, strict=True):
            tensors.overwrite(tensor, snapshot)
        if self.backward:
            self.backward.restore()
        if self.restored or self.backward:
            self.adapter.synchronize(self.restored)

    def get_ready(self) -> None:
        """Each backward pass gets a forward pass of its own, since it uses up what that saved."""
        if self.mode == "backward":
            self._untimed()
            self.adapter.synchronize(self.outputs)
            self._is_ready = True

    def run_forward(self) -> None:
        assert self.backward
        self.outputs = self._function(*self.arguments)
        self.backward.start_from(self.outputs)

    def run(self) -> Any:
        """Starts one call. Its outputs are held, since a lazy device drops what nobody holds."""
        if self.backward and not self.is_recording:
            self._run_backward(self.backward)
        else:
            self.outputs = self._function(*self.arguments)
        self._has_results, self._is_ready = True, False
        return self.outputs

    def _run_backward(self, backward: Backward) -> None:
        if self.mode == "full":
            self.run_forward()
        elif not backward.is_ready:
            reason = "the backend's adapter ran a backward pass without calling `reset` before it"
            raise CaseError("profiler_error", reason)
        backward.run()

    def wall_times(self, count: int) -> list[float]:
        """Microseconds by the host's clock for each of `count` calls, until the device is done."""
        times, clock = [], perf_counter_ns
        run, synchronize = self.run, self.adapter.synchronize
        for _ in range(count):
            self.reset()
            started = clock()
            synchronize(run())
            times.append((clock() - started) / 1000)
        return times

    def read_only_inputs(self) -> list[torch.Tensor]:
        """Those that the variant may not write."""
        return [self.inputs[index] for index in self._read_only_checksums]

    def changed_inputs(self) -> list[int]:
        """The indexes of the read-only inputs that have been written."""
        before = self._read_only_checksums
        return [index for index in before if tensors.checksum(self.inputs[index]) != before[index]]

    def changed_argument(self, results: list[torch.Tensor]) -> int | str | None:
        """One that `prepare` made and calls have changed, and that holds none of `results`."""
        prepared = tensors.tensors_in(self.prepared)
        for tensor, checksum in zip(prepared, self.prepared_checksums, strict=False):
            if any(tensors.share_memory(tensor, other) for other in (*results, *self.restored)):
                continue
            if tensors.checksum(tensor) != checksum:
                return self.argument_holding(tensor)
        return None

    def argument_holding(self, tensor: torch.Tensor) -> int | str | None:
        """As a config would name it: by the reference's name, as errors do, if that finds it."""
        for index, argument in enumerate(self.arguments):
            if any(tensors.share_memory(tensor, own) for own in tensors.tensors_in(argument)):
                names = [each[index] for each in self._parameter_names() if index < len(each)]
                fitting = [name for name in names if self._position_of(name, "") == index]
                return fitting[-1] if fitting else index
        return None

    def _parameter_names(self) -> Iterator[list[str]]:
        """Of `fn`, and then of the reference if both take the same arguments."""
        variant = self._variant
        for function in [variant.fn] if variant.prepare else [variant.fn, variant.reference]:
            yield tensors.parameter_names(user_code.find(function))[: len(self.arguments)]

    def _position_of(self, name: int | str, key: str) -> int:
        known: list[str] = []
        for names in self._parameter_names():
            if name in names:
                return names.index(str(name))
            known = known or names
        return user_code.position_of(name, known, len(self.arguments), key)

    def _listed(self, key: str, listed: list[int | str]) -> list[torch.Tensor]:
        """The tensors in the arguments that the variant lists under `key`."""
        return tensors.tensors_in([self.arguments[self._position_of(name, key)] for name in listed])
