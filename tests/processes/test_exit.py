"""The end of the interpreter, which unwinds its daemon threads wherever they are.

The sanitizers report that unwinding itself: it skips their record of the stack, and its exception has no
object. So these tests stay out of the folders that scripts/test-bindings runs.
"""

import subprocess
import sys

import pytest

ENDS_BESIDE_A_DAEMON = """
import sys, threading, time
import replaycore as rc

class Endless:
    def __index__(self):
        inside.set()
        while True:
            time.sleep(0.001)

class Lingers:  # Python ends the thread when it wakes during this.
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

buffer, step, inside = rc.ReplayBuffer(8), (0.0, 0, 1.0, 0.0, False, False), threading.Event()
buffer.add(*step)
threading.Thread(target=lambda: {call}, daemon=True).start()
inside.wait()
sys.modules["lingers"] = Lingers()
"""


@pytest.mark.parametrize(
    "call",
    [
        "buffer.sample(Endless())",
        "buffer.add(*step, stream=Endless())",
        "buffer.clear() or inside.set() or buffer.sample(1, timeout=600)",
    ],
)
def test_python_exits_cleanly_while_a_daemon_thread_is_in_a_call(call):
    program = ENDS_BESIDE_A_DAEMON.format(call=call)
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")
