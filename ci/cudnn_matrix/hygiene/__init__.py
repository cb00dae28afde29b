"""The rules on what a project's headers and libraries force on its users."""
