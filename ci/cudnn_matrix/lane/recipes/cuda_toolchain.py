"""Describes to Conan a CUDA compiler that is already on disk. Nothing is copied."""

from conan import ConanFile


class CudaToolchain(ConanFile):
    name = "cuda-toolchain"
    description = "NVIDIA's CUDA compiler and runtime, where they lie"
    package_type = "application"
    settings = "os", "arch"
    options = {"nvcc": ["ANY"]}  # noqa: RUF012
    upload_policy = "skip"

    def package_info(self) -> None:
        self.cpp_info.includedirs = []
        self.cpp_info.libdirs = []
        self.cpp_info.bindirs = []
        self.conf_info.update("tools.build:compiler_executables", {"cuda": str(self.options.nvcc)})
