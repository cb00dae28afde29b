"""Which code a release of cuDNN leaves in: evaluates #if with the tree's own macros."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

from cudnn_matrix.analysis.findings import Finding, skipped
from cudnn_matrix.analysis.includes import Tree, closure
from cudnn_matrix.analysis.source import Branch, Line, Macro, Source
from cudnn_matrix.scan.api import Api
from cudnn_matrix.scan.expansion import MAX_TOKENS, Expansion
from cudnn_matrix.scan.expression import (
    DEFINED,
    MAX_DEPTH,
    TOKEN,
    Comparison,
    Facts,
    TooComplexError,
    Unknown,
    Value,
    evaluate,
)
from cudnn_matrix.scan.history import file_history, files_of, history

# How many conditions may wait on each other, through macros that are defined under one.
_MAX_PENDING = 8
_MANY_DEFINERS = 64


@dataclass(frozen=True)
class Verdict:
    value: Value
    comparisons: Collection[Comparison] = ()
    # Whether the release had a say.
    versioned: bool = False


@dataclass(frozen=True)
class _State:
    dead: bool = False
    # The undecided conditions on which a branch depends.
    doubts: frozenset[str] = frozenset()
    versioned: bool = False
    # The doubts around the outermost version guard. They ask whether cuDNN is used at all.
    given: frozenset[str] = frozenset()
    # What the undecided conditions have settled, since they hold here.
    facts: Facts = field(default_factory=dict)


class Guards:
    def __init__(self, tree: Tree, api: Api) -> None:
        self.skipped: list[Finding] = []
        self._tree, self._api = tree, api
        self._macros: dict[str, dict[Source, list[Macro]]] = defaultdict(dict)
        for source in tree.sources.values():
            for macro in source.macros:
                self._macros[macro.name].setdefault(source, []).append(macro)
        self._includers = lru_cache(_MANY_DEFINERS)(lambda source: tree.reaching([source]))
        self._verdicts: dict[Branch, Verdict] = {}
        # For each branch: its own state, and that of the next branch of its #if.
        self._states: dict[Branch | None, tuple[_State, _State]] = {None: (_State(), _State())}
        self._pending: list[Branch] = []

    def is_live(self, source: Source, branch: Branch | None) -> bool:
        return not self._state(source, branch).dead

    def live_lines(self, source: Source) -> Iterator[Line]:
        return (line for line in source.lines() if self.is_live(source, line.branch))

    def live_files(self, sources: Collection[Source], unbuilt: set[Source]) -> list[Source]:
        """Leaves out what is not built, and headers that are included only where that is so."""
        around = self._tree.reaching(sources)
        roots = {each for each in around if not (each.is_header and self._tree.includers[each])}

        def included(source: Source, live_only: bool) -> Iterator[Source | None]:
            for include, target in self._tree.includes[source]:
                if target in around and (not live_only or self.is_live(source, include.branch)):
                    yield target

        excluded = closure(roots, lambda each: included(each, False))
        excluded -= closure(roots - unbuilt, lambda each: included(each, True))
        return [source for source in sources if source not in excluded]

    def _state(self, source: Source, branch: Branch | None) -> _State:
        unknown, current = [], branch
        while current and current not in self._states:
            unknown.append(current)
            current = current.previous or current.parent
        for each in reversed(unknown):
            before = self._states[each.previous or each.parent][each.previous is not None]
            verdict = Verdict(0) if before.dead else self.verdict(source, each)
            self._states[each] = _split(
                before, self._lasting(verdict, source, each), each.condition
            )
        return self._states[branch][0]

    def _lasting(self, verdict: Verdict, source: Source, branch: Branch) -> Verdict:
        """Without the facts about macros that the file goes on to define or undefine."""
        if isinstance(verdict.value, int):
            return verdict

        def changes(name: str) -> bool:
            own = self._macros.get(name.removeprefix(DEFINED), {}).get(source)
            return bool(own and own[-1].line > branch.line)

        def lasting(facts: Facts) -> Facts:
            return {k: v for k, v in facts.items() if not any(map(changes, re.findall(r"\w+", k)))}

        value = Unknown("", lasting(verdict.value.if_true), lasting(verdict.value.if_false))
        return replace(verdict, value=value)

    def verdict(self, source: Source, branch: Branch) -> Verdict:
        if branch not in self._verdicts:
            if branch in self._pending or len(self._pending) >= _MAX_PENDING:
                return Verdict(Unknown())
            self._pending.append(branch)
            self._verdicts[branch] = self.evaluate_branch(source, branch, {})
            self._pending.pop()
        return self._verdicts[branch]

    def evaluate_branch(self, source: Source, branch: Branch, assumed: Facts) -> Verdict:
        before = branch.previous or branch.parent
        self._state(source, before)
        facts = self._states[before][branch.previous is not None].facts
        line = Line(branch.line, branch.condition, branch.parent)
        return self._evaluate(source, line, {**assumed, **facts}, in_directive=True)

    def evaluate_constant(self, source: Source, line: Line) -> Verdict:
        """The value of a line's text as a constant expression of C++."""
        facts = self._state(source, line.branch).facts
        return self._evaluate(source, line, facts, in_directive=False)

    def _evaluate(self, source: Source, line: Line, facts: Facts, *, in_directive: bool) -> Verdict:
        doubts, versioned = self._state(source, line.branch).doubts, False

        def candidates(name: str) -> tuple[list[Macro], bool]:
            """The definitions that may hold here, and whether one of them surely does."""
            nonlocal versioned
            if name in self._api.macros:
                versioned = True
                return [self._api.macros[name]], True
            live: list[Macro] = []
            sure = False
            for macro, state, visible in self._definitions(name, source, line.number):
                versioned |= state.versioned
                if not state.dead:
                    certain = visible and state.doubts - state.given <= doubts
                    live = [macro] if certain else [*live, macro]
                    sure |= certain
            return live, sure

        def definition(name: str, called: bool) -> Macro | None:
            live, sure = candidates(name)
            texts = {(each.parameters, *TOKEN.findall(each.body or "")) for each in live}
            # A macro that is called must be defined, or the file would not compile at all.
            return live[0] if len(texts) == 1 and (sure or called) else None

        def is_defined(name: str) -> bool | None:
            live, sure = candidates(name)
            defined = {each.body is not None for each in live}
            if sure and len(defined) == 1:
                return defined.pop()
            # What only a version guard defines is taken not to come from the command line.
            ruled_out = any(s.versioned for _, s, _ in self._definitions(name, source, line.number))
            return False if not live and (ruled_out or name in history()) else None

        def has_header(name: str) -> bool | None:
            nonlocal versioned
            if name == "cudnn.h" or name not in file_history():
                return None
            versioned = True
            return name in files_of(self._api.version)

        def otherwise(name: str) -> str:
            nonlocal versioned
            if in_directive:
                return "0" if is_defined(name) is False else name
            versioned |= name in self._api.enums
            return str(self._api.enums.get(name, {}).get(name, name))

        try:
            expansion = Expansion(definition, is_defined, has_header, otherwise)
            return Verdict(*evaluate(expansion.of(TOKEN.findall(line.text)), facts), versioned)
        except TooComplexError:
            limits = f"{MAX_TOKENS:,} tokens or {MAX_DEPTH} levels"
            reason = f"this condition expands past {limits}, so it counts as undecided"
            self.skipped.append(skipped(self._tree.name(source), reason, line.number))
            return Verdict(Unknown())

    def _reaches(self, user: Source, header: Source) -> bool:
        directly = any(target is header for _, target in self._tree.includes[user])
        return directly or user in self._includers(header)

    def _definitions(
        self, name: str, user: Source, line: int
    ) -> Iterator[tuple[Macro, _State, bool]]:
        """Those in the user's includes and then its own, or else those of any header."""
        everywhere = self._macros.get(name, {})
        # Where many files define a name, it is quicker to look at what this one includes.
        common = len(everywhere) > _MANY_DEFINERS
        near = (
            [s for s in self._tree.reached_from(user) if s in everywhere] if common else everywhere
        )
        headers = [each for each in near if each is not user and each.is_header]
        visible = [
            (s, m) for s in headers if common or self._reaches(user, s) for m in everywhere[s]
        ]
        # The order of includes is not followed, so headers that differ settle nothing.
        agreed = 1 in (len({s for s, _ in visible}), len({m.body for _, m in visible}))
        for source, macro in visible:
            yield macro, self._state(source, macro.branch), agreed
        own = [macro for macro in everywhere.get(user, []) if macro.line < line]
        for macro in own:
            yield macro, self._state(user, macro.branch), True
        for source in [] if visible or own else headers:
            for macro in everywhere[source]:
                yield macro, self._state(source, macro.branch), False


def _split(before: _State, verdict: Verdict, condition: str) -> tuple[_State, _State]:
    """The states in which a condition holds, and in which it does not."""
    if verdict.versioned and not before.versioned:
        before = replace(before, versioned=True, given=before.doubts)
    if isinstance(verdict.value, int):
        ruled_out = replace(before, dead=True)
        return (before, ruled_out) if verdict.value else (ruled_out, before)
    if len(before.doubts) >= MAX_DEPTH:
        return before, before
    yes, no = {**before.facts, **verdict.value.if_true}, {**before.facts, **verdict.value.if_false}
    return (
        replace(before, doubts=before.doubts | {condition}, facts=yes),
        replace(before, doubts=before.doubts | {f"!{condition}"}, facts=no),
    )
