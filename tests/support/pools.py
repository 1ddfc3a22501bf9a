"""Once a test has used PyTorch, its process's loops run on PyTorch's threads. This undoes that."""

from tensorc.runtime.cpu import threads
from tensorc.runtime.cpu.library import native_function
from tensorc.runtime.cpu.torch_team import Team


def stop_sharing() -> None:
    threads.set_num_threads(1)  # so that nothing asks a team that is gone
    native_function("tensorc_set_team")(*Team())
    threads._is_shared = False
    threads.set_num_threads(None)
