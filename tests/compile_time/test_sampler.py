import threading
import time

from orchestrator_backends.compile_time._sampler import Sampler


def test_a_stack_never_gets_the_label_of_the_phase_before():
    phase, was_read, is_running, was_read_again = ["compile"], *(threading.Event() for _ in "abc")

    def label():
        """The sampler loses its core just after its first reading."""
        read = phase[0]
        (was_read_again if was_read.is_set() else was_read).set()
        is_running.wait()
        return read

    def kernel():
        is_running.set()
        while not was_read_again.is_set():
            time.sleep(0.001)
        time.sleep(0.05)

    sampler = Sampler(label)
    with sampler.running():
        was_read.wait()
        phase[0] = "first call"
        kernel()
    assert list(sampler.stacks()) == ["first call"]
