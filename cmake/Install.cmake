# What `cmake --install` installs.

# A wheel holds no links, and its Python package needs only the library, beside the modules.
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  install(TARGETS fastattn LIBRARY DESTINATION fastattn NAMELINK_SKIP)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS fastattn EXPORT fastattn LIBRARY INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/fastattn TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/fastattn)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fastattn)
install(EXPORT fastattn NAMESPACE fastattn:: FILE fastattnTargets.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(fastattnConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/fastattnConfig.cmake
              ${PROJECT_BINARY_DIR}/fastattnConfigVersion.cmake
        DESTINATION ${package_folder})

# Paths start from the .pc file's own folder, so that the prefix can be chosen or moved later.
file(RELATIVE_PATH libdir_to_includedir
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/fastattn.pc.in fastattn.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fastattn.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
