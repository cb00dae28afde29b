"""Packs wheels for a host with no network."""
