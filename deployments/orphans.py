"""Ray gives each actor a process group and clears it up, but not once the raylet is dead. An engine core would then
keep its memory, and HAProxy its port."""

import functools
import os
import subprocess


@functools.cache
def end_descendants_with_this_process() -> None:
    """A shell kills the group when a pipe that only we hold closes. It waits in a subshell, since an actor that has
    lost its raylet may first kill its own children."""
    reading, _held_for_ever = os.pipe()
    subprocess.Popen(["/bin/sh", "-c", f"(read _; kill -s KILL -- -{os.getpid()}); exit"], stdin=reading)
    os.close(reading)
