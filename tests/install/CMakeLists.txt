# Installs the library, moves the prefix, and builds and runs a C program against it in each of the
# ways that a user would.

find_program(FASTATTN_PKG_CONFIG NAMES pkg-config pkgconf)

foreach(method find_package pkg_config)
  add_test(NAME install.${method} COMMAND ${CMAKE_COMMAND}
    -DMETHOD=${method}
    -DBUILD=${PROJECT_BINARY_DIR}
    -DCONFIG=$<CONFIG>
    -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/${method}
    -DLIBDIR=${CMAKE_INSTALL_LIBDIR}
    -DVERSION=${PROJECT_VERSION}
    -DGENERATOR=${CMAKE_GENERATOR}
    -DCOMPILER=${CMAKE_C_COMPILER}
    -DFLAGS=${CMAKE_C_FLAGS}
    -DPKG_CONFIG=${FASTATTN_PKG_CONFIG}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
  # Both write the build folder's install manifest.
  set_tests_properties(install.${method} PROPERTIES RESOURCE_LOCK install_manifest)
  # An absolute destination ignores the temporary prefix.
  if(IS_ABSOLUTE ${CMAKE_INSTALL_LIBDIR} OR IS_ABSOLUTE ${CMAKE_INSTALL_INCLUDEDIR}
     OR IS_ABSOLUTE ${CMAKE_INSTALL_DATADIR})
    set_tests_properties(install.${method} PROPERTIES DISABLED ON)
  endif()
endforeach()

if(NOT FASTATTN_PKG_CONFIG)
  set_tests_properties(install.pkg_config PROPERTIES DISABLED ON)
endif()
