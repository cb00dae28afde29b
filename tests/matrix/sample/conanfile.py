from conan import ConanFile
from conan.tools.cmake import CMakeToolchain


class Sample(ConanFile):
    settings = "os", "arch", "compiler", "build_type"
    options = {"cuda": [True, False]}  # noqa: RUF012

    def requirements(self):
        if self.options.cuda:
            self.requires("cudnn/[*]")
            self.tool_requires("cuda-toolchain/[*]")

    def generate(self):
        toolchain = CMakeToolchain(self)
        if self.options.cuda:
            cudnn = self.dependencies["cudnn"].cpp_info
            toolchain.variables["CUDNN_ROOT"] = cudnn.get_property("cudnn_root")
        toolchain.generate()
