"""Describes to Conan a cuDNN that is already on disk. Nothing is copied."""

from conan import ConanFile


class Cudnn(ConanFile):
    name = "cudnn"
    description = "NVIDIA cuDNN, where it lies"
    package_type = "shared-library"
    settings = "os", "arch"
    options = {"root": ["ANY"], "include_dir": ["ANY"], "lib_dir": ["ANY"]}  # noqa: RUF012
    upload_policy = "skip"

    def package_info(self) -> None:
        self.cpp_info.includedirs = [str(self.options.include_dir)]
        self.cpp_info.libdirs = [str(self.options.lib_dir)]
        self.cpp_info.bindirs = []
        # FindCUDNN.cmake makes the targets, from the CUDNN_ROOT that a consumer takes from here.
        # Conan's own config file must exist for indirect consumers, and must not hide that module.
        self.cpp_info.set_property("cmake_file_name", "conan_cudnn")
        self.cpp_info.set_property("cudnn_root", str(self.options.root))
