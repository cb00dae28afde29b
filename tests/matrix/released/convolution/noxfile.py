"""The sessions of ci/matrix.toml. Run the `nox` that was installed with cudnn-matrix."""

from pathlib import Path

from cudnn_matrix.sessions import Sessions

sessions = Sessions(Path(__file__).resolve().parent)
sessions.add_lanes()  # build-NAME, for each lane
sessions.add_build()  # build -- --cudnn SPEC
sessions.add_hygiene()
sessions.add_declared()  # the [sessions] tables
