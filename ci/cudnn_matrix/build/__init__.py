"""Turns a project and an SDK into an installed wheel, or a build folder for CTest."""
