"""Results as text and JSON."""

from collections.abc import Mapping, Sequence

from cudnn_matrix.lane.model import LaneResult
from cudnn_matrix.sdk.model import Package, Release, dotted
from cudnn_matrix.sdk.store import Manifest


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def releases(
    offered: Mapping[Release, Sequence[Package]],
    lanes: Mapping[str, Release],
    stored: Mapping[str, Manifest],
) -> str:
    known = {*offered, *lanes.values(), *filter(None, map(Release.of_entry, stored))}
    rows = [("cuDNN", "CUDA", "From", "Lane", "Stored")]
    for release in sorted(known, key=lambda each: (each.version, each.cuda)):
        manifest = stored.get(release.entry)
        packages = manifest.packages if manifest else offered.get(release)
        rows.append(
            (
                dotted(release.version),
                str(release.cuda),
                packages[0].registry if packages else "",
                ", ".join(name for name, pinned in lanes.items() if pinned == release),
                f"{manifest.size / 1e6:.0f} MB" if manifest else "",
            )
        )
    return columns(rows)


def summary(result: LaneResult) -> str:
    lane, outcomes = result.lane, result.outcomes
    rows = [("built against", "no cuDNN: this is a CPU-only build")]
    if sdk := lane.sdk:
        versions, files = (
            ", ".join(sorted(outcomes.properties[name]))
            for name in ("cudnn_loaded", "cudnn_library")
        )
        opened = ", ".join(sorted({str(each.parent) for each in result.mapped}))
        unproven = f"perhaps only by a test that did not pass ({opened})" if opened else "none"
        limit = "no GPU here" if sdk.gpu is None else sdk.gpu.name
        if sdk.gpu_refusal:
            limit += f" is unsupported here: {sdk.gpu_refusal}"
        cuda = f"CUDA {dotted(sdk.toolchain.version)} for {', '.join(lane.architectures)}"
        rows = [
            ("built against", f"cuDNN {dotted(sdk.cudnn.version)}, with {cuda}"),
            ("cuDNN loaded", f"{versions} ({files})" if versions else unproven),
            ("evidence", f"{outcomes.evidence(sdk.cudnn)} ({limit})"),
        ]
    skipped = outcomes.skipped
    rows += [
        ("tests", f"{outcomes.passed} passed, {outcomes.failed} failed, {skipped.total()} skipped"),
        *(("", f"failed: {failure}") for failure in outcomes.failures[:3]),
        *(("", f"{count} skipped: {reason}") for reason, count in skipped.most_common()),
        (lane.product_kind, str(lane.product)),
        *(("note", note) for note in result.notes),
        *(("fault", fault) for fault in result.faults),
    ]
    title = f"Lane {lane.folder.name}: {'FAILED' if result.faults else 'passed'}"
    return f"\n{title}\n{columns([('', *row) for row in rows])}\n"
