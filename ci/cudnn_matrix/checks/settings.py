"""The tables of ci/matrix.toml that configure the checks."""

from typing import Annotated, Literal

import msgspec

from cudnn_matrix.table import Table

Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Approval(Table, frozen=True):
    rule: Literal[
        "const-cast", "forbidden-include", "leaked-dependency", "leaked-macro", "self-contained"
    ]
    path: Text
    reason: Text
    approved_by: Text
    contains: str = ""


class HygieneTable(Table, frozen=True):
    public: tuple[str, ...] = ()
    forbidden: tuple[Text, ...] = ("glog", "gflags")
    namespaces: tuple[Text, ...] = ()
    approvals: tuple[Approval, ...] = ()
