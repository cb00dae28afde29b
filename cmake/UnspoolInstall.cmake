# Installs the C++ library, for find_package(unspool).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/unspool")
install(TARGETS unspool EXPORT unspool COMPONENT cpp)
install(DIRECTORY csrc/include/ TYPE INCLUDE COMPONENT cpp)
install(EXPORT unspool NAMESPACE unspool:: FILE unspoolConfig.cmake
  DESTINATION "${package_folder}" COMPONENT cpp)
write_basic_package_version_file(unspoolConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/unspoolConfigVersion.cmake"
  DESTINATION "${package_folder}" COMPONENT cpp)
