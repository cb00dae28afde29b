# Finds OpenMP, CUDA, cuDNN and cudnn-frontend. Sets UNSPOOL_WITH_CUDA and UNSPOOL_WITH_SDPA.

if(UNSPOOL_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.11 QUIET COMPONENTS Interpreter)
endif()

# Sets `result` to the folder of a Python package, without importing it. Empty if there is none.
function(unspool_find_python_package result name)
  set(folder "")
  if(Python_Interpreter_FOUND)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
        "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
      OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS CXX)

set(UNSPOOL_WITH_CUDA OFF)
set(UNSPOOL_WITH_SDPA OFF)
set(without_cuda "UNSPOOL_CUDA is ${UNSPOOL_CUDA}")
if(UNSPOOL_CUDA STREQUAL "AUTO" OR UNSPOOL_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    set(without_cuda "no CUDA compiler was found; set CMAKE_CUDA_COMPILER")
  else()
    # A root that was named and is of no use is an error even under AUTO.
    if(UNSPOOL_CUDA STREQUAL "AUTO" AND NOT CUDNN_ROOT AND NOT DEFINED ENV{CUDNN_ROOT})
      find_package(CUDNN 7.6 MODULE)
    else()
      find_package(CUDNN 7.6 MODULE REQUIRED)
    endif()
    set(UNSPOOL_WITH_CUDA ${CUDNN_FOUND})
    set(without_cuda "no cuDNN was found; set CUDNN_ROOT")
  endif()
  if(NOT UNSPOOL_WITH_CUDA AND NOT UNSPOOL_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "UNSPOOL_CUDA is ${UNSPOOL_CUDA}, but ${without_cuda}.")
  endif()
endif()

if(NOT UNSPOOL_WITH_CUDA)
  message(NOTICE "unspool: building for the CPU only, since ${without_cuda}.")
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80 90-real)
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit 11.8 REQUIRED)

if(CUDNN_VERSION VERSION_GREATER_EQUAL 8.9.7)
  unspool_find_python_package(frontend_wheel cudnn)
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
    HINTS "${CUDNN_FRONTEND_ROOT}/include" "$ENV{CUDNN_FRONTEND_ROOT}/include"
          "${frontend_wheel}/../include")
  string(CONCAT no_frontend "cuDNN's fused attention needs the headers of cudnn-frontend: run "
    "`pip install --no-deps --target DIR nvidia-cudnn-frontend`, and set CUDNN_FRONTEND_ROOT to DIR.")
  find_file(UNSPOOL_NVRTC_HEADER nvrtc.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
  if(NOT UNSPOOL_NVRTC_HEADER)
    set(no_frontend "cuDNN's fused attention needs nvrtc.h, which this CUDA toolkit lacks.")
  endif()
  if(CUDNN_FRONTEND_INCLUDE_DIR AND UNSPOOL_NVRTC_HEADER)
    set(UNSPOOL_WITH_SDPA ON)
  elseif(UNSPOOL_CUDA STREQUAL "AUTO")
    message(NOTICE "unspool: attention will use our own kernels only. ${no_frontend}")
  else()
    message(FATAL_ERROR "${no_frontend}")
  endif()
endif()
message(STATUS "unspool: CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}, cuDNN ${CUDNN_VERSION}")
