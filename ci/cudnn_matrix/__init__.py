"""Builds and tests a CMake project against any release of cuDNN."""
