# Installs the C++ library, for find_package(unspool).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/unspool")
if(UNSPOOL_WHEEL_BLAS)
  # The Python environment that lent it may be gone by the time the library is used.
  file(GLOB blas_files "${UNSPOOL_WHEEL_BLAS}/*.so*")
  install(PROGRAMS ${blas_files} DESTINATION "${CMAKE_INSTALL_LIBDIR}/unspool" COMPONENT cpp)
  set_target_properties(unspool PROPERTIES
    INSTALL_RPATH "$ORIGIN/unspool" INSTALL_RPATH_USE_LINK_PATH OFF)
endif()
install(TARGETS unspool EXPORT unspool COMPONENT cpp)
install(DIRECTORY csrc/include/ TYPE INCLUDE COMPONENT cpp)
install(EXPORT unspool NAMESPACE unspool:: FILE unspoolConfig.cmake
  DESTINATION "${package_folder}" COMPONENT cpp)
write_basic_package_version_file(unspoolConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/unspoolConfigVersion.cmake"
  DESTINATION "${package_folder}" COMPONENT cpp)
