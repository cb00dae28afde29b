"""Sets two profiles against the time that was lost. docs/slowdown.md gives the method."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, variance

from cudnn_matrix.release.figures import WALL_TIME
from cudnn_matrix.release.results import Account, Call, CallBlame, Profile, Ratio, Timing

MAX_BLAMED = 10
# A call's time has changed if it moved by these fractions. The host's is the noisier.
_GPU_NOISE, _HOST_NOISE = 0.05, 0.3
# The least share of the loss that is blamed on the GPU's time, and on the host's.
_LEAST_GPU, _LEAST_HOST = 0.1, 0.25
# The least share of the blame for which a call is listed.
_LEAST_LISTED = 0.02


def account(baseline: Timing, candidate: Timing, slower: Sequence[Ratio]) -> Account:
    old, new = (side.profile or Profile() for side in (baseline, candidate))
    if baseline.profile is None:
        return Account(gaps=["the stored baseline holds no trace of cuDNN's calls"])
    found = Account(gaps=list(dict.fromkeys(old.gaps + new.gaps)))
    if not (old.calls and new.calls):
        return found
    # A benchmark that runs for a fixed time makes fewer calls when it is slower.
    scale = max(1, _work_done(old, new) / max(1, _work_done(new, old)))
    growth = min(each.ratio for each in slower) - 1
    is_wall_time = any(each.name == WALL_TIME for each in slower)

    def grown(measure: Callable[[Profile], float]) -> float:
        """The time that it added, if that is in step with the figure."""
        before, after = measure(old), measure(new) * scale
        return (
            after - before if not is_wall_time and after - before > before * growth / 2 > 0 else 0
        )

    if loss := grown(_repeated_time):
        found.scope = "repeated work"
    elif loss := _wall_loss(baseline.seconds, candidate.seconds, is_wall_time):
        found.scope = "run"
    # Tracing slows the host, which may then hide what the GPU lost.
    elif loss := grown(_gpu_time):
        found.scope = "GPU work"
    else:
        found.scope = "unknown"
    found.loss = loss

    # With no loss to measure them by, calls must have slowed about as much as the figure did.
    least = 0 if loss else growth / 2
    changes = _changes(old, new, max(_GPU_NOISE, least), max(_HOST_NOISE, 2 * least))
    found.gpu = sum(each.gpu for each in changes)
    found.host = sum(each.host for each in changes)
    found.once = sum(each.once for each in changes)
    found.other_gpu = _change(old.other_gpu, new.other_gpu * scale, _GPU_NOISE)

    gpu, host, once = found.within_loss(found)
    on_gpu, on_host = gpu > _LEAST_GPU * loss, host > _LEAST_HOST * loss
    at_first = once > (_LEAST_HOST * loss or 10 * (gpu * on_gpu + host * on_host))

    def added(each: Account | CallBlame) -> float:
        return each.gpu * on_gpu + each.host * on_host + each.once * at_first

    found.explained = added(found)
    blamed = [e for e in changes if added(e) > _LEAST_LISTED * found.explained]
    found.calls = sorted(blamed, key=added, reverse=True)[:MAX_BLAMED]
    return found


def _work_done(profile: Profile, other: Profile) -> int:
    """The calls that it made of the shapes that both have."""
    shared = {(each.work, each.shape) for each in other.calls if each.shape}
    return sum(each.calls for each in profile.calls if (each.work, each.shape) in shared)


def _repeated_time(profile: Profile) -> float:
    """The host may be done long before the GPU."""
    return max(profile.repeating, _gpu_time(profile))


def _gpu_time(profile: Profile) -> float:
    return profile.other_gpu + sum(each.gpu for each in profile.calls)


def _wall_loss(old: Sequence[float], new: Sequence[float], is_proven: bool) -> float:
    """In microseconds, from the untraced runs. 0 if it is within three standard errors."""
    if min(len(old), len(new)) < 2:
        return 0
    error = math.sqrt(variance(old) / len(old) + variance(new) / len(new))
    loss = fmean(new) - fmean(old)
    return 1e6 * loss if loss > (0 if is_proven else 3 * error) else 0


def _changes(old: Profile, new: Profile, gpu_noise: float, host_noise: float) -> list[CallBlame]:
    olds, news = ({(each.work, each.shape): each for each in side.calls} for side in (old, new))
    changes = []
    for key in {**olds, **news}:
        before, after = (side.get(key) or Call("", "") for side in (olds, news))
        scale = max(1, before.calls / after.calls) if after.calls and after.shape else 1
        gpu = _change(before.gpu, after.gpu * scale, gpu_noise)
        host = _change(before.host, after.host * scale, host_noise)
        once = _change(before.once, after.once, host_noise)
        changes.append(CallBlame(gpu, host, once, olds.get(key), after))
    return changes


def _change(old: float, new: float, noise: float) -> float:
    return new - old if max(old, new) > min(old, new) * (1 + noise) else 0
