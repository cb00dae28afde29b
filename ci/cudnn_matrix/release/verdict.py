"""Lists all that a result holds to account, and gives the one verdict."""

from collections.abc import Iterator
from dataclasses import dataclass

from cudnn_matrix.release import explanations, flakes
from cudnn_matrix.release.results import Finding, Results, Status, Step, Verdict, readable

EXIT_STATUS = {
    Status.PASSED: 0,
    Status.FAILED: 1,
    Status.ERROR: 2,
    Status.INCOMPATIBLE: 2,
    Status.INCONCLUSIVE: 3,
}
SPEED, ARRAYS = "speed", "arrays"
_OF_FINDING = {Finding.DIFFERENT: Status.FAILED, Finding.UNSTEADY: Status.INCONCLUSIVE}
_OF_VERDICT = {Verdict.SLOWER: Status.FAILED, Verdict.INCONCLUSIVE: Status.INCONCLUSIVE}


@dataclass(frozen=True)
class Check:
    group: str
    step: Step
    # The part of the run that it belongs to, such as the build or the trials.
    stage: str
    # The lane that it judges, then any other that it needs. None for the project as a whole.
    lanes: tuple[str, ...] = ()
    replay: str = ""


def checks(results: Results) -> list[Check]:
    found = [Check(results.task, each, each.name) for each in results.steps]
    found += _stability(results)
    # Getting the SDK is a step only when it fails.
    stages = {name: SPEED for lane in results.lanes for name in lane.timings} | {"SDK": "build"}
    stages |= {each.workload: ARRAYS for each in results.differences}
    found += [
        Check(lane.name, each, stages.get(each.name, each.name), (lane.name,))
        for lane in results.lanes
        for each in lane.steps
    ]
    found += [Check("grid", c.step, "other cuDNNs", (c.build, c.runtime)) for c in results.grid]
    if results.bisection is None:
        return [*found, *_arrays(results), *_speed(results)]
    if suspects := results.bisection.suspects:
        which = f"one of {', '.join(suspects)}" if suspects[1:] else suspects[0]
        detail = f"the first bad release is {which}; the last good is {results.bisection.last_good}"
        status = Status.INCONCLUSIVE if suspects[1:] else Status.PASSED
        found.append(Check("bisect", Step("search", status, detail), "search"))
    return found


def judged(results: Results) -> Results:
    """With the worst status of its checks. A result in which nothing passed is no pass."""
    results = readable(results)
    worst = max([Status.SKIPPED, *(c.step.status for c in checks(results))], key=list(Status).index)
    results.status = Status.ERROR if worst is Status.SKIPPED else worst
    return results


def reason(results: Results) -> str:
    """The first check that decided the verdict. A plain pass needs none."""
    deciding = [each for each in checks(results) if each.step.status is results.status]
    if not deciding or (results.status is Status.PASSED and not results.bisection):
        return ""
    group, step = deciding[0].group, deciding[0].step
    where = "" if group == results.task else f"{group}, {step.name}: "
    return where + step.detail + (f" (and {len(deciding) - 1} more)" if deciding[1:] else "")


def headline(results: Results) -> str:
    return ": ".join(filter(None, [results.task, results.status.upper(), reason(results)]))


def _speed(results: Results) -> Iterator[Check]:
    for each in results.comparisons:
        for ratio in each.ratios:
            verdict = explanations.verdict(ratio, each.threshold)
            detail = f"{verdict}: {explanations.interval(ratio)} times the time of {each.baseline}"
            status = _OF_VERDICT.get(ratio.verdict, Status.PASSED)
            step = Step(f"{each.workload}: {ratio.name}", status, detail)
            yield Check(each.candidate, step, SPEED, (each.candidate, each.baseline))


def _arrays(results: Results) -> Iterator[Check]:
    for each in results.differences:
        steps = []
        if first := explanations.first_layer(each):
            detail = f"the first layer that diverges: it {explanations.array(first)}"
            steps.append(Step(first.name, Status.FAILED, detail))
        # The layers after that one only pass its difference on.
        for array in (array for array in each.arrays if not (first and array.is_layer)):
            if status := _OF_FINDING.get(array.finding):
                steps.append(Step(array.name, status, explanations.array(array)))
        for step in steps or [Step(each.workload, Status.PASSED, explanations.findings(each))]:
            yield Check(each.candidate, step, ARRAYS, (each.candidate, each.baseline))


def _stability(results: Results) -> Iterator[Check]:
    for flake in results.flakes:
        # The lanes that a failure is tied to come first, and so into the headline.
        for rate in sorted(flake.rates, key=lambda each: each.lane not in flake.tied_to):
            if rate.failures:
                detail = "; ".join(
                    filter(None, [explanations.rate(rate), explanations.difference(flake)])
                )
                step = Step(flake.test, Status.FAILED, detail, rate.log)
            else:
                step = Step(flake.test, Status.PASSED, explanations.rate(rate))
            yield Check(rate.lane, step, flakes.STEP, (rate.lane,), rate.replay)
