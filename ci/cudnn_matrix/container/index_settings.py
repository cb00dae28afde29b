"""Packs the user's settings of pip and conda, for ci/with-index-settings to unpack in a build."""

import ast
import io
import os
import shlex
import ssl
import tarfile
from pathlib import Path

from cudnn_matrix.system.console import say
from cudnn_matrix.system.process import PIP, run

_VARIABLES = ("CONDA_CHANNEL_ALIAS", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
# Of pip's options, those that say where packages come from. The rest describe this machine.
_LOCATIONS = ("index-url", "extra-index-url", "find-links")
_OPTIONS = (*_LOCATIONS, "trusted-host", "proxy", "retries", "timeout", "default-timeout")
# From the weakest to the strongest.
_SECTIONS = ("global", "install", "download", ":env:")


def archive() -> bytes:
    """A home folder as a .tar.gz, with a file `variables` for the shell to read."""
    pip = _pip_settings()
    values = {
        name: os.environ[name]
        for upper in _VARIABLES
        for name in (upper, upper.lower())
        if name in os.environ
    }
    values |= {_variable(name): pip[name] for name in _OPTIONS if pip.get(name)}
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in values.items()]
    files = {}
    for name, (path, variables) in _files(pip).items():
        if path and (file := Path(path).expanduser()).is_file():
            files[name] = file.read_bytes()
            lines += [f'export {each}="$HOME/{name}"\n' for each in variables]
    files["variables"] = os.fsencode("".join(lines))

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o600
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _variable(option: str) -> str:
    return f"PIP_{option.upper().replace('-', '_')}"


def _pip_settings() -> dict[str, str]:
    listed = dict(line.split("=", 1) for line in run([*PIP, "config", "list"]).splitlines())
    settings: dict[str, str] = {
        key.removeprefix(f"{section}."): ast.literal_eval(value)
        for section in _SECTIONS
        for key, value in listed.items()
        if key.startswith(f"{section}.")
    }
    for name in _LOCATIONS:
        places = settings.get(name, "").split()
        remote = [each for each in places if each.startswith(("http://", "https://"))]
        settings[name] = " ".join(remote)
        if local := [each for each in places if each not in remote]:
            say(f"the build cannot see this machine's folders: left out {name} {' '.join(local)}")
    return settings


def _files(pip: dict[str, str]) -> dict[str, tuple[str | None, tuple[str, ...]]]:
    """For each name in the archive: the user's file, and the variables that must name it."""
    env = os.environ.get
    authorities = ssl.get_default_verify_paths().cafile
    config = env("XDG_CONFIG_HOME") or "~/.config"
    return {
        "authorities.pem": (authorities, ("SSL_CERT_FILE",)),
        "pip-authorities.pem": (
            pip.get("cert") or env("REQUESTS_CA_BUNDLE") or authorities,
            ("PIP_CERT",),
        ),
        "client.pem": (pip.get("client-cert"), ("PIP_CLIENT_CERT",)),
        ".netrc": (env("NETRC", "~/.netrc"), ()),
        ".condarc": (env("CONDARC", "~/.condarc"), ()),
        ".config/rattler/config.toml": (f"{config}/rattler/config.toml", ()),
        ".config/pixi/config.toml": (f"{config}/pixi/config.toml", ()),
        ".pixi/config.toml": (f"{env('PIXI_HOME', '~/.pixi')}/config.toml", ()),
        ".rattler/credentials.json": (env("RATTLER_AUTH_FILE", "~/.rattler/credentials.json"), ()),
    }
