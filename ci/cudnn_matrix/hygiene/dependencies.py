"""The rule `leaked-dependency`: what a built library or its CMake package forces on its users."""

import re
from collections import defaultdict
from collections.abc import Iterator

from cudnn_matrix.analysis.binaries import Binary
from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.project.config import HygieneTable

RULE = "leaked-dependency"
CMAKE_PACKAGE = re.compile(r"(?:.*/)?[^/]*(?:Config|-config|[Tt]argets|Exports?)(?:-\w+)?\.cmake")

# What betrays a library that is linked statically, or left for the program to supply.
_SYMBOLS = {
    "glog": re.compile(r"google::(LogMessage|InitGoogleLogging|glog_internal|logging::)"),
    "gflags": re.compile(r"(google|gflags)::(FlagRegisterer|ParseCommandLineFlags)"),
}
_ALWAYS_EXPORTED = re.compile(r"PyInit_\w+|_init|_fini|_edata|_end|__bss_start")
_TABLE_OF = re.compile(r"^[A-Za-z -]+ (?:for|to) ")
_INNERMOST_ARGUMENTS = re.compile(r"<[^<>]*>|\([^()]*\)")
_USERS_NEED = re.compile(
    r"(?:INTERFACE_LINK_LIBRARIES|IMPORTED_LINK_\w+_LIBRARIES\w*)\s+\"[^\"]*"
    r"|(?i:find_dependency|find_package)\s*\(\s*\w+"
)


def _mentions(text: str, library: str) -> bool:
    return re.search(rf"(?<![a-z])(lib)?{re.escape(library)}(?![a-z])", text, re.I) is not None


def binary_leaks(binary: Binary, rules: HygieneTable) -> Iterator[Finding]:
    if any(_mentions(binary.name.rpartition("/")[2], each) for each in rules.forbidden):
        return
    for library in rules.forbidden:
        signs = [name for name in binary.needed if _mentions(name, library)]
        if pattern := _SYMBOLS.get(library):
            signs += [each.name for each in binary.symbols if pattern.match(each.name)]
        if signs:
            message = f"links {library}, which its users must not need: {signs[0]}"
            yield Finding(binary.name, 1, RULE, message)
    # auditwheel puts other people's libraries in NAME.libs.
    if rules.namespaces and ".libs/" not in binary.name:
        yield from _foreign_exports(binary, rules.namespaces)


def _qualified_name(demangled: str) -> str:
    """`a::f` of `typeinfo for a::f`, and of `std::string a::f<int>(int) const`."""
    text, changed = _TABLE_OF.sub("", demangled).partition("operator")[0] or "operator", 1
    while changed:
        text, changed = _INNERMOST_ARGUMENTS.subn("", text)
    return re.sub(r" (const|volatile|&+)(?!\w)", "", text).split()[-1]


def _foreign_exports(binary: Binary, namespaces: tuple[str, ...]) -> Iterator[Finding]:
    foreign: dict[str, list[str]] = defaultdict(list)
    for symbol in binary.symbols:
        if not symbol.defined or _ALWAYS_EXPORTED.fullmatch(symbol.name):
            continue
        name = _qualified_name(symbol.name)
        scope = name.partition("::")[0] if "::" in name else ""
        own = name.startswith(tuple(f"{each}::" if scope else each for each in namespaces))
        # The standard library forces its templates' instances to be visible.
        if not own and not (symbol.weak and scope in ("std", "__gnu_cxx")):
            foreign[scope].append(symbol.name)
    for scope, names in foreign.items():
        where = f"{scope}::" if scope else "the global namespace"
        message = f"exports symbols of {where}, such as {min(names)} ({len(names)} in all)"
        yield Finding(binary.name, 1, RULE, message, symbol=min(names))


def package_leaks(name: str, text: str, rules: HygieneTable) -> Iterator[Finding]:
    """For a file of an installed CMake package."""
    code = re.sub(r"#.*", "", text)
    if not re.search(r"(^|/)(lib|lib64|share)/", name):
        # Outside a prefix, it may be the project's own build that looks for the library.
        code = re.sub(r"(?i)find_package", "", code)
    for library in rules.forbidden:
        first = next((m for m in _USERS_NEED.finditer(code) if _mentions(m[0], library)), None)
        if first and not _mentions(name.rpartition("/")[2], library):
            line = code.count("\n", 0, first.start()) + 1
            yield Finding(name, line, RULE, f"makes the package's users find or link {library}")
