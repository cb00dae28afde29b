"""Turns a project and an SDK into an installed wheel."""
