"""What `doctor` found, as text and JSON."""

from cudnn_matrix.analysis.findings import as_text as findings_as_text
from cudnn_matrix.analysis.findings import tally
from cudnn_matrix.doctor.routes import Route
from cudnn_matrix.doctor.run import Diagnosis
from cudnn_matrix.report import findings
from cudnn_matrix.sdk.model import dotted


def _outcome(route: Route) -> str:
    if route.winner is None:
        return f"no cuDNN {route.major}: none is on the loader's path"
    return f"{route.winner}, by {route.cause}"


def as_text(result: Diagnosis) -> str:
    gpu = "none that the driver offers"
    if found := result.gpu:
        gpu = f"{found.name}, sm_{found.architecture}, with a driver for CUDA {found.driver_cuda}"
    lines = [f"Python: {result.python}", f"GPU: {gpu}", "", "In reach:"]
    for each in result.installs:
        cuda = f"for CUDA {each.cuda}, " if each.cuda else ""
        headers = f"headers of {dotted(each.headers)}" if each.headers else "no headers"
        lines.append(f"  {each} ({each.origin}; {cuda}{headers})")
    if not result.installs:
        lines.append("  no cuDNN. `pip install nvidia-cudnn-cu12` installs one")
    if result.routes:
        lines += ["", "Which one wins:", *(f"  {r.user} gets {_outcome(r)}" for r in result.routes)]
    summary = f"Doctor: {len(result.installs)} installs, {tally(result.findings)}"
    return "\n".join([*lines, "", findings_as_text(result.findings, summary)])


def as_json(result: Diagnosis) -> str:
    installs = [
        {
            "library": str(each.front),
            "origin": each.origin,
            "version": each.version and dotted(each.version),
            "headers": each.headers and dotted(each.headers),
            "cuda": each.cuda,
        }
        for each in result.installs
    ]
    winners = [
        {"user": each.user, "library": each.winner and str(each.winner.front), "cause": each.cause}
        for each in result.routes
    ]
    return findings.as_json(result.findings, installs=installs, winners=winners)
