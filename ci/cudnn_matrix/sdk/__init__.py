"""Finds, fetches and keeps cuDNN releases and CUDA toolchains."""
