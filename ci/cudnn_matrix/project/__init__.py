"""The model of a project's ci/matrix.toml."""
