#[=======================================================================[.rst:
FindCUDNN
---------

Finds NVIDIA cuDNN on Linux. Needs CMake 3.19 and no other file::

  find_package(CUDNN 8.9...<10 MODULE REQUIRED)

It knows NVIDIA's archives, wheels and distribution packages (also multiarch ones whose headers
all end in ``_v8.h``), conda environments and CUDA toolkits. Headers and library are taken from
one prefix, and must be of one release.

Hints
^^^^^

``CUDNN_ROOT`` (a variable, or else in the environment)
  A prefix, a wheel's ``nvidia/cudnn`` folder, or its ``site-packages``. No other place is
  searched. Without it, the first suitable release is taken from ``CMAKE_PREFIX_PATH``, the
  wheels of ``Python_EXECUTABLE``, ``CONDA_PREFIX``, the CUDA toolkit and the system.
``CUDNN_INCLUDE_DIR``, ``CUDNN_LIBRARY`` (cache variables)
  Name the header folder or the library outright.

Results
^^^^^^^

``CUDNN::headers``
  The include path alone, for code that opens cuDNN at run time.
``CUDNN::cudnn``
  The headers and the shared library. Neither target brings CUDA's own headers.
``CUDNN_FOUND``, ``CUDNN_INCLUDE_DIR``, ``CUDNN_LIBRARY``
``CUDNN_VERSION``
  Such as ``9.10.2``; its parts are ``CUDNN_VERSION_MAJOR``, ``_MINOR`` and ``_PATCH``.
#]=======================================================================]

cmake_policy(PUSH)
cmake_policy(VERSION 3.19...3.31)
include(FindPackageHandleStandardArgs)

# Lists the files under `base` that match, by the order of `patterns`; of one pattern, newest first.
function(_cudnn_glob out base patterns)
  string(REGEX REPLACE "([][*?])" "[\\1]" base "${base}")
  set(found "")
  foreach(pattern IN LISTS patterns)
    file(GLOB matches "${base}/${pattern}")
    list(SORT matches COMPARE NATURAL ORDER DESCENDING)
    foreach(match IN LISTS matches)
      if(EXISTS "${match}")
        list(APPEND found "${match}")
      endif()
    endforeach()
  endforeach()
  set(${out} "${found}" PARENT_SCOPE)
endfunction()

function(_cudnn_search_roots out)
  file(TO_CMAKE_PATH "$ENV{CMAKE_PREFIX_PATH}" env_prefixes)
  set(site_packages "")
  if(Python_EXECUTABLE)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
      OUTPUT_VARIABLE site_packages ERROR_QUIET)
  endif()
  set(${out} ${CMAKE_PREFIX_PATH} ${env_prefixes} ${site_packages} $ENV{CONDA_PREFIX}
      ${CUDAToolkit_ROOT} ${CUDAToolkit_LIBRARY_ROOT} ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}
      $ENV{CUDA_PATH} /usr/local/cuda ${CMAKE_SYSTEM_PREFIX_PATH} PARENT_SCOPE)
endfunction()

function(_cudnn_header_version out header)
  file(READ "${header}" text)
  set(${out} "" PARENT_SCOPE)
  set(parts "")
  foreach(part MAJOR MINOR PATCHLEVEL)
    if(NOT text MATCHES "#[ \t]*define[ \t]+CUDNN_${part}[ \t]+([0-9]+)")
      return()
    endif()
    list(APPEND parts "${CMAKE_MATCH_1}")
  endforeach()
  list(JOIN parts "." version)
  set(${out} "${version}" PARENT_SCOPE)
endfunction()

# Sets `header` and `version`, or `problem`, from the first place in `root` that has cuDNN's
# headers, and `libraries` to the candidates beside them.
function(_cudnn_inspect root)
  set(multiarch "${CMAKE_LIBRARY_ARCHITECTURE}")
  if(NOT multiarch)
    set(multiarch "*-linux-gnu")
  endif()
  _cudnn_glob(nested "${root}" "nvidia/cudnn;cuda;targets/*")
  foreach(prefix IN LISTS root nested)
    if(DEFINED CACHE{CUDNN_INCLUDE_DIR} AND IS_DIRECTORY "$CACHE{CUDNN_INCLUDE_DIR}")
      set(folders "$CACHE{CUDNN_INCLUDE_DIR}")
    else()
      _cudnn_glob(folders "${prefix}" "include;include/${multiarch}")
    endif()
    set(headers "")
    foreach(folder IN LISTS folders)
      _cudnn_glob(found "${folder}"
                  "cudnn_version.h;cudnn.h;cudnn_version_v[0-9]*.h;cudnn_v[0-9]*.h")
      list(APPEND headers ${found})
    endforeach()
    if(NOT headers)
      continue()
    endif()

    foreach(header IN LISTS headers)
      _cudnn_header_version(version "${header}")
      if(version)
        set(header "${header}" PARENT_SCOPE)
        set(version "${version}" PARENT_SCOPE)
        string(REGEX MATCH "^[0-9]+" major "${version}")
        set(patterns "")
        foreach(name libcudnn.so.${major} libcudnn.so libcudnn.so.*)
          list(APPEND patterns "lib/${name}" "lib64/${name}" "lib/${multiarch}/${name}")
        endforeach()
        _cudnn_glob(libraries "${prefix}" "${patterns}")
        set(libraries "${libraries}" PARENT_SCOPE)
        return()
      endif()
    endforeach()
    list(JOIN headers ", " headers)
    set(problem "No cuDNN version macros are in ${headers}." PARENT_SCOPE)
    return()
  endforeach()
endfunction()

# As much of the library's version as can be learnt. A wheel's file name gives only the major, so
# the library itself is asked, where it can run.
function(_cudnn_library_version out library)
  file(REAL_PATH "${library}" file)
  string(REGEX MATCH "\\.so\\.([0-9]+(\\.[0-9]+\\.[0-9]+)?)[.0-9]*$" _ "${file}")
  set(named "${CMAKE_MATCH_1}")
  set(${out} "${named}" PARENT_SCOPE)
  if(named MATCHES "\\." OR CMAKE_CROSSCOMPILING)
    return()
  endif()

  set(folder "${CMAKE_BINARY_DIR}/CMakeFiles/FindCUDNN")
  if(NOT EXISTS "${folder}/probe")
    if(CMAKE_CXX_COMPILER_LOADED)
      set(source "${folder}/probe.cpp")
    elseif(CMAKE_C_COMPILER_LOADED)
      set(source "${folder}/probe.c")
    else()
      return()
    endif()
    file(WRITE "${source}" [[
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv) {
  int (*property)(int, int *);
  int part[3], i;
  void *library = dlopen(argv[argc - 1], RTLD_LAZY);
  if (!library || !(*(void **)&property = dlsym(library, "cudnnGetProperty"))) return 1;
  for (i = 0; i < 3; ++i) if (property(i, &part[i])) return 1;
  return printf("%d.%d.%d", part[0], part[1], part[2]) < 0;
}
]])
    try_compile(_cudnn_probe_built "${folder}/build" "${source}"
                LINK_LIBRARIES ${CMAKE_DL_LIBS} COPY_FILE "${folder}/probe")
  endif()
  get_filename_component(lib_dir "${library}" DIRECTORY)
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E env "LD_LIBRARY_PATH=${lib_dir}:$ENV{LD_LIBRARY_PATH}"
            "${folder}/probe" "${library}"
    OUTPUT_VARIABLE answer ERROR_QUIET)
  if(answer MATCHES "^[0-9]+\\.[0-9]+\\.[0-9]+$")
    set(${out} "${answer}" PARENT_SCOPE)
  endif()
endfunction()

# Results are not cached, so that a change of CUDNN_ROOT takes effect in an existing build folder.
function(_cudnn_find)
  set(named "${CUDNN_ROOT}")
  if(NOT named)
    set(named "$ENV{CUDNN_ROOT}")
  endif()
  if(TARGET CUDNN::headers)
    # A later call must describe the targets that an earlier one made.
    get_target_property(earlier CUDNN::headers CUDNN_ROOT)
    if(earlier)
      set(named "${earlier}")
    endif()
  endif()
  if(named)
    get_filename_component(roots "${named}" ABSOLUTE BASE_DIR "${CMAKE_SOURCE_DIR}")
    set(absent "CUDNN_ROOT is ${named}, which has no include/cudnn.h or the like.")
  else()
    _cudnn_search_roots(roots)
    set(absent "Set CUDNN_ROOT to a folder with cuDNN's include/ and lib/.")
  endif()

  # The first root that suits wins. If none does, the first with any cuDNN explains the failure.
  set(chosen "")
  foreach(root IN LISTS roots)
    foreach(result header version libraries problem)
      set(${result} "")
    endforeach()
    _cudnn_inspect("${root}")
    set(suits FALSE)
    if(version AND libraries)
      find_package_check_version("${version}" suits HANDLE_VERSION_RANGE)
    endif()
    if(suits OR (NOT chosen AND (version OR problem)))
      set(chosen "${root}")
    endif()
    if(suits)
      break()
    endif()
  endforeach()
  foreach(result header version libraries library include_dir problem)
    set(${result} "")
  endforeach()
  if(chosen)
    _cudnn_inspect("${chosen}")
  else()
    set(problem "${absent}")
  endif()

  if(version)
    get_filename_component(include_dir "${header}" DIRECTORY)
    if(EXISTS "$CACHE{CUDNN_LIBRARY}")
      set(libraries "$CACHE{CUDNN_LIBRARY}")
    endif()
    if(libraries)
      list(GET libraries 0 library)
      _cudnn_library_version(library_version "${library}")
      string(FIND "${version}." "${library_version}." position)
      if(library_version AND NOT position EQUAL 0)
        set(problem "${header} is of cuDNN ${version}, but ${library} is of ${library_version}.")
        set(library "")
      endif()
    else()
      set(problem "${header} is of cuDNN ${version}, but ${chosen} has no libcudnn.so.")
    endif()
  endif()

  set(CUDNN_INCLUDE_DIR "${include_dir}" PARENT_SCOPE)
  set(CUDNN_LIBRARY "${library}" PARENT_SCOPE)
  set(_cudnn_problem "${problem}" PARENT_SCOPE)
  set(_cudnn_root "${chosen}" PARENT_SCOPE)
  unset(CUDNN_VERSION PARENT_SCOPE)
  if(version MATCHES "^([0-9]+)\\.([0-9]+)\\.([0-9]+)$")
    set(CUDNN_VERSION "${version}" PARENT_SCOPE)
    set(CUDNN_VERSION_MAJOR "${CMAKE_MATCH_1}" PARENT_SCOPE)
    set(CUDNN_VERSION_MINOR "${CMAKE_MATCH_2}" PARENT_SCOPE)
    set(CUDNN_VERSION_PATCH "${CMAKE_MATCH_3}" PARENT_SCOPE)
  endif()
endfunction()

function(_cudnn_add_targets)
  set(include_dirs "${CUDNN_INCLUDE_DIR}")
  if(NOT EXISTS "${CUDNN_INCLUDE_DIR}/cudnn.h")
    # cudnn_v8.h includes "cudnn_version.h": make the links that update-alternatives would.
    set(links "${CMAKE_BINARY_DIR}/CMakeFiles/FindCUDNN/include-${CUDNN_VERSION}")
    file(MAKE_DIRECTORY "${links}")
    _cudnn_glob(headers "${CUDNN_INCLUDE_DIR}" "cudnn*_v${CUDNN_VERSION_MAJOR}.h")
    foreach(header IN LISTS headers)
      string(REGEX REPLACE "^.*/(.+)_v[0-9]+\\.h$" "\\1.h" name "${header}")
      file(CREATE_LINK "${header}" "${links}/${name}" SYMBOLIC COPY_ON_ERROR)
    endforeach()
    list(PREPEND include_dirs "${links}")
  endif()
  if(NOT TARGET CUDNN::headers)
    add_library(CUDNN::headers INTERFACE IMPORTED)
    set_target_properties(CUDNN::headers PROPERTIES
      INTERFACE_INCLUDE_DIRECTORIES "${include_dirs}"
      CUDNN_ROOT "${_cudnn_root}")
  endif()
  if(NOT TARGET CUDNN::cudnn)
    add_library(CUDNN::cudnn SHARED IMPORTED)
    set_target_properties(CUDNN::cudnn PROPERTIES
      IMPORTED_LOCATION "${CUDNN_LIBRARY}"
      IMPORTED_SONAME "libcudnn.so.${CUDNN_VERSION_MAJOR}"
      INTERFACE_LINK_LIBRARIES CUDNN::headers)
  endif()
endfunction()

_cudnn_find()
find_package_handle_standard_args(CUDNN
  REQUIRED_VARS CUDNN_LIBRARY CUDNN_INCLUDE_DIR
  VERSION_VAR CUDNN_VERSION
  HANDLE_VERSION_RANGE
  REASON_FAILURE_MESSAGE "${_cudnn_problem}")
if(CUDNN_FOUND)
  _cudnn_add_targets()
endif()
unset(_cudnn_problem)
unset(_cudnn_root)
cmake_policy(POP)
