# A convolution on cuDNN, in a project with neither Conan nor Python bindings.
cmake_minimum_required(VERSION 3.25)
project(convolution CXX)

find_package(CUDAToolkit REQUIRED)
find_package(CUDNN 7.6 MODULE REQUIRED)

add_library(convolution SHARED convolution.cpp)
target_compile_features(convolution PUBLIC cxx_std_17)
target_include_directories(convolution PUBLIC include)
target_link_libraries(convolution PRIVATE CUDNN::cudnn CUDA::cudart_static)

add_executable(check check.cpp)
target_link_libraries(check PRIVATE convolution)

enable_testing()
foreach(name version shapes values)
  add_test(NAME ${name} COMMAND check ${name})
endforeach()
set_tests_properties(shapes values PROPERTIES LABELS flake SKIP_RETURN_CODE 77)
