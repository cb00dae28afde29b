"""The base of every table of ci/matrix.toml."""

import msgspec


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    pass
