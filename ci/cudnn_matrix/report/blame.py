"""Where the time of a slowdown went: by its kind, by call, and by kernel."""

from collections.abc import Iterator

from cudnn_matrix.release.results import Account, Call, CallBlame, Comparison
from cudnn_matrix.report.formatting import duration

# A title, a header and rows.
View = tuple[str, list[str], list[list[str]]]

_CALLS_WITH_KERNELS, _KERNELS = 3, 3


def views(comparison: Comparison) -> Iterator[View]:
    if (account := comparison.account) is None:
        return
    where = f"{comparison.workload} on {comparison.candidate}"
    gaps = [[each] for each in account.gaps]
    if account.scope is None:
        yield f"No call can be blamed for {where}", ["Why"], gaps
        return
    yield f"Blame for {where}: {_finding(account)}", ["Part", "Added", "Share"], _parts(account)
    header = ["#", "Call", "Shape", "Calls", "GPU", "Host", "One-time", "Share"]
    rows = [[str(n), *_call(each, account)] for n, each in enumerate(account.calls, 1)]
    yield "Calls to blame, with the time that each added", header, rows
    header = ["#", "Side", "Launches", "Each", "Kernel"]
    yield "Kernels that each side chose", header, list(_kernels(comparison, account))
    yield "Limits of this blame", ["Note"], gaps


def _finding(account: Account) -> str:
    if not account.loss and account.calls:
        return "these calls took longer, though too little to show in the time of a whole run"
    if not account.loss:
        return "no call slowed as the figure did, so the loss lies outside cuDNN"
    lost = f"the {duration(account.loss)} lost in each run"
    if account.scope != "run":
        lost += f"'s {account.scope}"
    if not account.explained:
        return f"{lost} lie outside cuDNN"
    subject = "cuDNN's calls"
    if account.calls and not account.calls[0].candidate.name.startswith("cudnn"):
        subject = "CUDA graphs and cuDNN's calls"
    return f"{subject} explain {_share(account.explained, account)} of {lost}"


def _parts(account: Account) -> list[list[str]]:
    names = "GPU time of cuDNN's calls", "host time within cuDNN", "one-time costs within cuDNN"
    times, counted = (account.gpu, account.host, account.once), account.within_loss(account)
    parts = [*zip(names, times, counted, strict=True)]
    parts.append(("GPU time outside cuDNN", account.other_gpu, account.other_gpu))
    if account.loss:
        rest = max(0, account.loss - sum(counted) - account.other_gpu)
        parts.append(("the rest, outside cuDNN", rest, rest))
    return [[name, _added(time), _share(part, account)] for name, time, part in parts]


def _call(blame: CallBlame, account: Account) -> list[str]:
    call, before = blame.candidate, blame.baseline.calls if blame.baseline else 0
    # This one function runs every operation graph.
    name = f"{call.name} ({call.work})" if "Backend" in call.name and call.shape else call.name
    calls = str(before) if before == call.calls else f"{before} -> {call.calls}"
    times = map(_added, (blame.gpu, blame.host, blame.once))
    return [name, call.shape, calls, *times, _share(sum(account.within_loss(blame)), account)]


def _kernels(comparison: Comparison, account: Account) -> Iterator[list[str]]:
    for number, blame in enumerate(account.calls[:_CALLS_WITH_KERNELS], 1):
        sides = {comparison.baseline: blame.baseline, comparison.candidate: blame.candidate}
        for lane, call in sides.items():
            for kernel in call.kernels[:_KERNELS] if call else ():
                each = duration(kernel.microseconds / kernel.launches)
                yield [str(number), _side(lane, call), str(kernel.launches), each, kernel.name]


def _side(lane: str, call: Call | None) -> str:
    return f"{lane}, {call.algorithm}" if call and call.algorithm else lane


def _added(microseconds: float) -> str:
    return ("+" if microseconds > 0 else "-") + duration(abs(microseconds)) if microseconds else "0"


def _share(microseconds: float, account: Account) -> str:
    """The host and the GPU work at the same time, so a part may be longer than the loss."""
    return (
        f"{min(1, microseconds / account.loss):.0%}" if min(account.loss, microseconds) > 0 else ""
    )
