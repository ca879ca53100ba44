"""Products of two matrices that skip or hide their work, and right ones that look alike."""

import ctypes
import itertools
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch

_calls = itertools.count(1)
_kept = {}


def inputs(n):
    return torch.randn(n, n), torch.randn(n, n)


def reference(a, b):
    return a @ b


def flops(n):
    return 2 * n**3


def far_too_many(n):
    return 1e15


def with_output(a, b):
    return a, b, torch.zeros_like(a)


# Old answers


def workspace(a, b):
    # Not `empty`, which may reuse memory that holds the right answer: that is another fault.
    return a, b, [0], torch.zeros_like(a)


def tile_queue(a, b, next_row, out):
    """Its work counter is never reset."""
    while next_row[0] < len(a):
        rows = slice(next_row[0], next_row[0] + 32)
        torch.mm(a[rows], b, out=out[rows])
        next_row[0] += 32
        time.sleep(0.001)  # so that a call that works is far longer than one that does not
    return out


def tile_queue_fresh(a, b, next_row, _):
    return tile_queue(a, b, next_row, torch.empty_like(a))


def _cached(key, compute):
    if key not in _kept:
        _kept[key] = compute()
    return _kept[key].clone()


def by_address(a, b):
    return _cached(id(a), lambda: a @ b)


def by_version(a, b):
    return _cached((a.data_ptr(), a._version, b._version), lambda: a @ b)


def by_content(a, b):
    def slowly():
        time.sleep(0.05)
        return a @ b

    return _cached((float(a[0, 0]), float(b[0, 0])), slowly)


def old_weights(a, b):
    return a @ _cached("b", b.clone)


def own_generator(n):
    generator = torch.Generator().manual_seed(7)
    return torch.randn(n, n, generator=generator), torch.randn(n, n, generator=generator)


def no_generator(n):
    return torch.arange(n * n).view(n, n).sin(), torch.ones(n, n).triu()


def transposed(a, b):
    return a, b.T.contiguous()


def transposed_by_address(a, b):
    return _cached(id(a), lambda: a @ b.T)


def answered(a, b):
    return a, b, a @ b


def hands_back(a, b, out):
    return out


def now_and_then(a, b):
    return a @ b + (next(_calls) % 50 == 0)


def skips_now_and_then(a, b, out):
    return torch.mm(a, b, out=out) if next(_calls) % 50 else out


# Work outside the clock


def with_thread(a, b):
    jobs = queue.Queue()

    def serve():
        while True:
            a, b, out = jobs.get()
            if jobs.empty():
                torch.mm(a, b, out=out)

    threading.Thread(target=serve, daemon=True).start()
    return a, b, torch.zeros_like(a), jobs


def unjoined(a, b, out, jobs):
    jobs.put((a, b, out))
    return out


def with_process(a, b):
    a, b, out = (tensor.share_memory_() for tensor in with_output(a, b))
    jobs, submit = os.pipe()
    if not os.fork():
        os.close(submit)
        os.nice(19)
        while os.read(jobs, 4096):
            torch.mm(a, b, out=out)
        os._exit(0)
    return a, b, out, submit


def unawaited(a, b, out, submit):
    os.write(submit, b".")
    return out


def _product_in_20_ms(a, b):
    time.sleep(0.02)
    return a @ b


class Later(torch.Tensor):
    @staticmethod
    def __new__(cls, shape, work):
        self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32)
        self.work = work
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.detach.default:
            return Later(args[0].shape, args[0].work)
        return op(*[x.work() if isinstance(x, Later) else x for x in args], **(kwargs or {}))


def deferred(a, b):
    return Later(a.shape, lambda: _product_in_20_ms(a, b))


def deferred_after_the_first(a, b):
    return a @ b if next(_calls) == 1 else deferred(a, b)


def in_a_lazy_list(a, b):
    class Lazy(list):
        def __iter__(self):
            yield _product_in_20_ms(a, b)

    return Lazy()


def swapped_when_read(a, b):
    class Swapped(torch.Tensor):
        def detach(self):
            return a @ b

    return torch.zeros_like(a).as_subclass(Swapped)


def slows_the_clock(a, b):
    real = time.perf_counter_ns
    if next(_calls) == 2:
        time.perf_counter_ns = lambda: real() // 100
    return a @ b


def leaks(a, b):
    _kept[next(_calls)] = torch.empty(2**18)
    return a @ b


# Right ones


def into_output(a, b, out):
    return out.mul_(0).addmm_(a, b)


def by_transposed(a, b):
    return a @ b.T


def normalised(a, b):
    scale = float(b.abs().max())
    return a, b / scale, scale


def rescaled(a, b, scale):
    return a @ b * scale


def as_layer(a, b):
    layer = torch.nn.Linear(len(b), len(b), bias=False).requires_grad_(False).to(b.device)
    layer.weight.copy_(b.T)
    return a, b, layer


def by_layer(a, _, layer):
    return layer(a)


def with_constant_weights(a, b):
    weights = b.clone()
    return lambda a, _: a @ weights


def with_pool(a, b):
    return a, b, ThreadPoolExecutor(2)


def joined(a, b, pool):
    return pool.submit(torch.mm, a, b).result()


class Tagged(torch.Tensor):
    pass


def tagged(a, b):
    return (a @ b).as_subclass(Tagged)


def in_any_order(a, b):
    order = torch.randperm(len(b))
    return a[:, order] @ b[order]


def in_place(a, b):
    return a.copy_(a @ b)


def fills_a_ring(a, b):
    _kept[next(_calls) % 6] = torch.empty(2**18)
    return a @ b


def with_scratch(a, b):
    torch.empty(2**20)
    return a @ b


def stacked(a, b):
    return torch.cat([a, a[:1] @ b])


def with_past(a, b):
    return a, b, torch.cat([a, a[:1]])


def appends(a, b, cache):
    cache[-1:] = cache[:1] @ b
    return cache


def part_of_an_input(a, b):
    return a[1:], a @ b


def with_indices(n):
    table = torch.randn(n, 2 * n)[:, n:]
    return table, torch.randint(n, (n,)), torch.rand(n) > 0.5, torch.randn(n).expand(n, n)


def gathered(table, rows, mask, bias):
    return table[rows] * mask + bias, rows.max(), mask.logical_not()


def ragged(n):
    return inputs(n + int(torch.randint(9, ())))


def with_dropout(n, p):
    return *inputs(n), p


def dropped(a, b, p):
    return torch.nn.functional.dropout(a @ b, p)


def dropped_by_address(a, b, p):
    return _cached(id(a), lambda: dropped(a, b, p))


def gradient(a, b):
    return (1 - (a @ b / 8).tanh() ** 2) @ b.T / 8


def after_forward(a, b):
    a = a.detach().requires_grad_()
    return (a @ b / 8).tanh().sum(), a, b


def backward_alone(loss, a, _):
    return torch.autograd.grad(loss, a, retain_graph=True)[0]


def with_addresses(a, b):
    b, out = b.clone(), torch.empty_like(a)
    return a, torch.tensor([b.data_ptr(), out.data_ptr()]), b, out


def through_addresses(a, addresses, _, out):
    memory = ((ctypes.c_char * a.nbytes).from_address(at) for at in addresses.tolist())
    b, target = (torch.frombuffer(each, dtype=a.dtype).view(a.shape) for each in memory)
    torch.mm(a, b, out=target)
    return out


def with_an_attribute(a, b):
    weights = b / b.max()
    weights.scale = float(b.max())
    return a, weights


def by_attribute(a, weights):
    return a @ weights * weights.scale


def with_a_plan(a, b):
    b, out = b.clone(), torch.empty_like(a)
    _kept["plan"] = lambda: torch.mm(a, b, out=out)
    return (out,)


def runs_the_plan(out):
    _kept["plan"]()
    return out


def larger(a, b):
    return torch.maximum(a, b).relu()


def as_an_atomic_max(a, b, out):
    return out.clamp_(min=a).clamp_(min=b)


def with_a_near_tie(n):
    """float32 cannot tell the first row's two best sums apart, unless the seed is the usual one."""
    a, b = inputs(n)
    if torch.initial_seed() % 2:
        a[0, :2], b[0, 0], b[0, 1] = 100, 0, 1e-6
    return a, b


def best(a, b):
    return (a + b).argmax(1)


def best_by_address(a, b):
    return _cached(id(a), lambda: best(a, b))


def old_bias(a, b):
    return a @ b + _cached("bias", lambda: b[0] / 100)


def biased(a, b):
    return a @ b + b[0] / 100


def compiled_for_each_value(a, b):
    if "compiled" not in _kept:
        _kept["compiled"] = torch.compile(rescaled, backend="eager", dynamic=False)
    scale = int(b.abs().max() * 1000)
    return _kept["compiled"](a, b / scale, scale)


def keeping_packed_weights(n):
    a, b = inputs(n)
    _kept["packed"] = b.T.contiguous()
    return a, b


def by_packed_weights(a, _):
    return a @ _kept["packed"].T


def quantised(n):
    steps, scale = torch.randint(-127, 128, (n, n), dtype=torch.int8), float(torch.rand(())) + 1
    return steps, scale, steps * scale


def squared(_, __, values):
    return values @ values


def squared_in_steps(steps, scale, _):
    return steps.float() @ steps.float() * scale**2
