"""Builds the developer image of a lane, and runs things in it."""
