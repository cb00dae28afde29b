"""Any command within a lane's toolkit, with no project around it."""

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cudnn_matrix.analysis.binaries import read_binary
from cudnn_matrix.lane.escapes import Inspector
from cudnn_matrix.lane.trace import TRACE_VARIABLE, Trace, records_folder, wrappers
from cudnn_matrix.lane.variables import build_variables, redirection
from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.provider import Provider, Sdk
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError


def command_variables(
    project: Project, provider: Provider, sdk: Sdk, words: Sequence[str] = ()
) -> dict[str, str]:
    """Also fetches the real libraries that a program among `words` links."""
    variables = build_variables(sdk, provider.toolkit(sdk), os.environ.get("PATH", os.defpath))
    files = [*map(shutil.which, words[:1]), *filter(os.path.isfile, words)]
    for file in filter(None, files):
        with suppress(CannotRunError):
            needed = read_binary(Path(file), symbols=False).needed
            provider.fetch_real(sdk, needed)
    return variables | redirection(project.matrix.build.redirect, variables["PATH"])


def lane_for_commands(
    project: Project, spec: str, words: Sequence[str] = ()
) -> tuple[Sdk, dict[str, str]]:
    provider = Provider(project)
    sdk = provider.sdk(spec)
    if sdk.gpu:
        # No stub may stand in, and nothing tells which of them a script will load.
        provider.fetch_real(sdk)
    return sdk, command_variables(project, provider, sdk, words)


def run_command(project: Project, spec: str, words: Sequence[str]) -> int:
    """Returns its exit status as a shell would. If it took another toolkit's files, says so."""
    sdk, variables = lane_for_commands(project, spec, words)
    with records_folder() as records:
        variables["PATH"] = os.pathsep.join([str(wrappers()), variables["PATH"]])
        status = _call(words, variables | {TRACE_VARIABLE: str(records)})
        trace = Trace()
        trace.add_records(records, Path.cwd())
    inspector = Inspector(sdk, Path.cwd())
    for cause in inspector.escapes(trace, ()) or (inspector.suspects(trace) if status else ()):
        say(cause)
    return status


def _call(words: Sequence[str], variables: dict[str, str]) -> int:
    try:
        child = subprocess.Popen(words, env=os.environ | variables, close_fds=False)
    except OSError as error:
        raise CannotRunError(f"cannot run {words[0]}: {error.strerror}") from error
    # The terminal sends these two to the command as well, and it decides what they mean.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda received, _: child.send_signal(received))
    status = child.wait()
    return status if status >= 0 else 128 - status
