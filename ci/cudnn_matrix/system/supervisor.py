"""The parent of a command, which sees to it that none of the command's processes outlives it.

It is a program of its own because only an ancestor can adopt orphans, whatever they did to their
environment and session, and because it must still be there after the tool was killed. It starts
once for every run, so it imports as little as it can.

Its argument is a socket. It reads the command from it, and answers with the exit status and the
seconds, or with why the command did not start. When the other end closes, it kills the command.
"""

import _thread
import ctypes
import marshal
import os
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36


def _supervise(channel: int) -> tuple[int, float] | str:
    os.set_inheritable(channel, False)
    with open(channel, "rb", closefd=False) as file:
        command, variables, sys.path = marshal.load(file)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    os.environ["PATH"] = variables.get("PATH", os.defpath)
    # Python ignores these, and the command would inherit that.
    ignored = (signal.SIGPIPE, signal.SIGXFSZ)
    start = time.perf_counter()
    try:
        child = os.posix_spawnp(command[0], command, variables, setsigmask=mask, setsigdef=ignored)
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
    # The command stays in the terminal's process group. What kills that group spares this process.
    os.setpgid(0, 0)

    def kill_on_close() -> None:
        try:
            os.read(channel, 1)
        finally:
            # Once it was waited for, its number may be another's.
            if ended[0] != child:
                os.kill(child, signal.SIGKILL)

    ended = (0, 0)
    _thread.start_new_thread(kill_on_close, ())
    while ended[0] != child:
        ended = os.wait()
    seconds = time.perf_counter() - start
    _kill_orphans()
    return os.waitstatus_to_exitcode(ended[1]), seconds


def _kill_orphans() -> None:
    """Each one's own children come to us in turn, until there are none."""
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                import psutil

                for each in psutil.Process().children():
                    os.kill(each.pid, signal.SIGKILL)
                os.wait()
    except (ChildProcessError, PermissionError):
        return


if __name__ == "__main__":
    try:
        os.write(int(sys.argv[1]), marshal.dumps(_supervise(int(sys.argv[1]))))
    except (ConnectionError, EOFError):
        sys.exit(1)  # The tool is gone.
    os._exit(0)
