"""What `doctor` found, as text and JSON."""

from cudnn_matrix.analysis.findings import as_text as findings_as_text
from cudnn_matrix.analysis.findings import tally
from cudnn_matrix.doctor.routes import Route
from cudnn_matrix.doctor.run import Diagnosis, Verdict
from cudnn_matrix.report import findings
from cudnn_matrix.sdk.model import dotted


def _outcome(route: Route) -> str:
    route = route.on_request or route
    return (
        f"cuDNN {route.winner.release}, by {route.place.cause}"
        if route.winner and route.place
        else "none"
    )


def _status(verdict: Verdict) -> str:
    if not verdict.sound:
        return "fails"
    return (
        "works" if verdict.route.works else "may work" if verdict.route.on_request else "no cuDNN"
    )


def as_text(result: Diagnosis) -> str:
    lines = [
        f"{_status(each):9} {route.consumer.name} needs {route.consumer.wants}, "
        f"and gets {_outcome(route)}"
        for each in result.verdicts
        for route in [each.route]
    ]
    if not any(each.route.consumer.package for each in result.verdicts):
        lines.append("No package of this environment needs cuDNN.")
        lines += [f"  {r.consumer.name} gets {_outcome(r)}" for r in result.plain_routes]
    gpu = "none that the driver offers"
    if found := result.gpu:
        gpu = f"{found.name}, sm_{found.architecture}, with a driver for CUDA {found.driver_cuda}"
    lines += ["", f"Python: {result.python}", f"GPU: {gpu}", "In reach:"]
    for each in result.installs:
        cuda = f"for CUDA {each.cuda}, " if each.cuda else ""
        headers = f"headers of {dotted(each.headers)}" if each.headers else "no headers"
        lines.append(f"  {each} ({each.origin}; {cuda}{headers})")
    if not result.installs:
        lines.append("  no cuDNN")
    summary = f"Doctor: {len(result.installs)} installs, {tally(result.findings)}"
    return "\n".join([*lines, "", findings_as_text(result.findings, summary)])


def _winner(route: Route) -> dict[str, str | None]:
    route = route.on_request or route
    return {
        "library": str(route.winner.front) if route.winner else None,
        "cause": route.place.cause if route.place else "",
    }


def as_json(result: Diagnosis) -> str:
    consumers = [
        {"name": each.route.consumer.name, "needs": each.route.consumer.wants}
        | _winner(each.route)
        | {"status": _status(each)}
        for each in result.verdicts
    ]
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
    winners = [{"user": each.consumer.name} | _winner(each) for each in result.plain_routes]
    winners += [
        {"user": str(need.file)} | _winner(each.route)
        for each in result.verdicts
        for need in each.route.consumer.needs
    ]
    return findings.as_json(
        result.findings, consumers=consumers, installs=installs, winners=winners
    )
