"""Takes the tool to another project."""
