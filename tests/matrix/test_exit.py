"""A process that has used conda-forge ends cleanly, however its threads are scheduled."""

import subprocess
import sys

# The thread that delivers an answer loses the processor just after, and gets it back while the
# interpreter is being taken down.
SCRIPT = """
import asyncio, sys, time
from pathlib import Path
from cudnn_matrix.sdk import conda

wake = asyncio.BaseEventLoop.call_soon_threadsafe
asyncio.BaseEventLoop.call_soon_threadsafe = lambda *a, **k: (wake(*a, **k), time.sleep(0.5))[0]

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(1)

sys.last_to_go = SlowToGo()
conda.resolve(["ccache"], Path("cache"))
"""


def test_no_thread_is_still_in_python_at_exit(registry):
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
