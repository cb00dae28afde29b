cmake_minimum_required(VERSION 3.25...4.1)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(unspool VERSION ${version} LANGUAGES CXX)

set(UNSPOOL_CUDA AUTO CACHE STRING "Build the GPU engines: ON, OFF, or AUTO if CUDA and cuDNN are found")
set_property(CACHE UNSPOOL_CUDA PROPERTY STRINGS AUTO ON OFF)
option(UNSPOOL_PYTHON "Build the Python module" OFF)
option(UNSPOOL_BUILD_TESTS "Build the C++ tests" OFF)
option(UNSPOOL_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release)
endif()
list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")

include(UnspoolDependencies)
add_subdirectory(csrc)
include(UnspoolInstall)

if(UNSPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
