# A stand-in for cuDNN 7.6, for tests only: its RNN calls on top of a real cuDNN 9.
# It installs as a prefix, with the real 7.6 header that CUDNN7_HEADER names.
cmake_minimum_required(VERSION 3.25...4.1)
project(cudnn7_shim LANGUAGES CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/../../cmake")
find_package(CUDNN 9 MODULE REQUIRED)
find_package(CUDAToolkit REQUIRED)
cmake_path(GET CUDNN7_HEADER PARENT_PATH cudnn7_include)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Werror)
include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS})

add_library(back OBJECT back.cpp)
target_link_libraries(back PRIVATE CUDNN::headers)
target_compile_definitions(back PRIVATE SHIM_REAL_LIBRARY="${CUDNN_LIBRARY}")

add_library(cudnn SHARED front_common.cpp front_rnn.cpp $<TARGET_OBJECTS:back>)
target_include_directories(cudnn SYSTEM BEFORE PRIVATE "${cudnn7_include}")
target_link_libraries(cudnn PRIVATE ${CMAKE_DL_LIBS})
target_link_options(cudnn PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic)
set_target_properties(cudnn PROPERTIES VERSION 7.6.5 SOVERSION 7)

install(TARGETS cudnn DESTINATION lib)
install(FILES "${CUDNN7_HEADER}" DESTINATION include)
