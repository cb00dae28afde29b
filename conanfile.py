"""unspool's C++ library. With `cuda`, it takes the recipes that `invoke sdk.conan` exports."""

import tomllib
from pathlib import Path

from conan import ConanFile
from conan.tools.cmake import CMake, CMakeToolchain


class Unspool(ConanFile):
    name = "unspool"
    description = "Recurrent and attention operators on cuDNN, CUDA and the CPU"
    license = "Apache-2.0"
    package_type = "shared-library"
    settings = "os", "arch", "compiler", "build_type"
    options = {"cuda": [True, False]}  # noqa: RUF012
    default_options = {"cuda": False}  # noqa: RUF012
    exports_sources = "CMakeLists.txt", "pyproject.toml", "cmake/*", "csrc/*"

    def set_version(self) -> None:
        text = Path(self.recipe_folder, "pyproject.toml").read_text(encoding="utf-8-sig")
        self.version = tomllib.loads(text)["project"]["version"]

    def requirements(self) -> None:
        if self.options.cuda:
            # It is opened at run time, so users of unspool neither include nor link it.
            self.requires("cudnn/[>=7.6]", libs=False, package_id_mode="full_version_mode")

    def build_requirements(self) -> None:
        if self.options.cuda:
            self.tool_requires("cuda-toolchain/[>=11.8]")

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables["UNSPOOL_CUDA"] = "ON" if self.options.cuda else "OFF"
        if self.options.cuda:
            cudnn = self.dependencies["cudnn"].cpp_info
            toolchain.variables["CUDNN_ROOT"] = cudnn.get_property("cudnn_root")
        toolchain.generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self) -> None:
        CMake(self).install()

    def package_info(self) -> None:
        self.cpp_info.libs = ["unspool"]
