"""The program `cudnn-matrix`: its commands, and the exit status of each way to fail."""

import io
import sys
import traceback
from typing import Any

import click

from cudnn_matrix.commands.bisect import bisect
from cudnn_matrix.commands.compare import compare
from cudnn_matrix.commands.container import container
from cudnn_matrix.commands.diff import diff
from cudnn_matrix.commands.doctor import doctor
from cudnn_matrix.commands.env import env
from cudnn_matrix.commands.flake import flake
from cudnn_matrix.commands.hygiene import hygiene
from cudnn_matrix.commands.init import init
from cudnn_matrix.commands.release_test import release_test
from cudnn_matrix.commands.report import report
from cudnn_matrix.commands.run import run
from cudnn_matrix.commands.scan import scan
from cudnn_matrix.commands.sdk_conan import sdk_conan
from cudnn_matrix.commands.sdk_fetch import sdk_fetch
from cudnn_matrix.commands.sdk_list import sdk_list
from cudnn_matrix.commands.sdk_lock import sdk_lock
from cudnn_matrix.commands.sdk_prune import sdk_prune
from cudnn_matrix.commands.wheelhouse import wheelhouse
from cudnn_matrix.system.console import say
from cudnn_matrix.system.errors import CannotRunError, MatrixError
from cudnn_matrix.system.process import interruptible

NAME = "cudnn-matrix"


class _Program(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["invocation"] = [NAME, *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with interruptible():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except MatrixError as error:
            say(str(error))
            ctx.exit(error.status)
        except OSError as error:
            say(str(error))
        except KeyboardInterrupt:
            say("interrupted")
        except Exception:
            traceback.print_exc()
            say("this is a bug of ours")
        ctx.exit(CannotRunError.status)


@click.group(
    NAME,
    cls=_Program,
    commands=[
        bisect,
        compare,
        container,
        diff,
        doctor,
        env,
        flake,
        hygiene,
        init,
        release_test,
        report,
        run,
        scan,
        sdk_conan,
        sdk_fetch,
        sdk_list,
        sdk_lock,
        sdk_prune,
        wheelhouse,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(None, "-V", "--version", package_name=NAME, message="%(prog)s %(version)s")
def program() -> None:
    """Build and test a project against any release of cuDNN.

    A SPEC names a cuDNN: a lane of ci/matrix.toml, a version such as 9.10.2, a folder, `system`
    or `pip`. The exit status is 0 for a pass, 1 if the project is at fault, 2 if something could
    not run, and 3 if the result is inconclusive.

    \b
    To complete commands, options and lanes in bash (or likewise zsh and fish):
      eval "$(_CUDNN_MATRIX_COMPLETE=bash_source cudnn-matrix)"
    """
