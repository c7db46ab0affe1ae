"""Termination of child processes, together with their descendants."""

from contextlib import suppress

import psutil


def kill_descendants() -> None:
    """Kill every descendant of this process."""
    for child in psutil.Process().children():
        kill_process_tree(child.pid)


def kill_process_tree(pid: int) -> None:
    """Kill process `pid` and its descendants, ignoring any that have already exited."""
    processes = []
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        processes = [*root.children(recursive=True), root]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
