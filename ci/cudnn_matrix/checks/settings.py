"""The tables of ci/matrix.toml that configure the checks."""

from cudnn_matrix.table import Table


class HygieneTable(Table, frozen=True):
    public: tuple[str, ...] = ()
    forbidden: tuple[str, ...] = ("glog", "gflags")
