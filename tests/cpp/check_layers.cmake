# Fails if a file in ROOT includes a header of a folder that its own may not use.
# usage: cmake -DROOT=csrc -P check_layers.cmake

# Each folder may use those on the lines before its own. So no engine knows another.
set(layers "include" "base" "cells" "gpu" "engine" "cpu cuda cudnn" "core" "bindings")

set(below "")
foreach(layer IN LISTS layers)
  separate_arguments(layer)
  foreach(folder IN LISTS layer)
    set(usable_${folder} ${folder} ${below})
  endforeach()
  list(APPEND below ${layer})
endforeach()

file(GLOB_RECURSE files RELATIVE "${ROOT}" "${ROOT}/*.h" "${ROOT}/*.cuh" "${ROOT}/*.cpp" "${ROOT}/*.cu")
if(NOT files)
  message(FATAL_ERROR "${ROOT} has no sources")
endif()
list(JOIN below "|" folders)
foreach(file IN LISTS files)
  string(REGEX MATCH "^[^/]+" folder "${file}")
  if(NOT usable_${folder})
    message(SEND_ERROR "${file} is in no layer")
  endif()
  file(STRINGS "${ROOT}/${file}" lines REGEX "^ *# *include *[\"<](\\.\\./)*(${folders})/")
  foreach(line IN LISTS lines)
    string(REGEX MATCH "[\"<](\\.\\./)*([a-z]+)/" _ "${line}")
    list(FIND usable_${folder} "${CMAKE_MATCH_2}" found)
    if(found EQUAL -1)
      message(SEND_ERROR "${file} may not use ${CMAKE_MATCH_2}: ${line}")
    endif()
  endforeach()
endforeach()
