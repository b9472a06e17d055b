# What `cmake --install` installs: into a prefix, or into the Python package of a wheel.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

function(fastattn_install library_folder include_folder package_folder)
  install(TARGETS fastattn EXPORT fastattn LIBRARY DESTINATION ${library_folder} ${ARGN}
          INCLUDES DESTINATION ${include_folder})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/fastattn DESTINATION ${include_folder})
  install(EXPORT fastattn NAMESPACE fastattn:: FILE fastattnTargets.cmake
          DESTINATION ${package_folder})
  write_basic_package_version_file(fastattnConfigVersion.cmake COMPATIBILITY SameMajorVersion)
  install(FILES ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fastattnConfig.cmake
                ${PROJECT_BINARY_DIR}/fastattnConfigVersion.cmake
          DESTINATION ${package_folder})
endfunction()

# The header of cuRAND's generator opens with notices that must go with a binary.
function(fastattn_install_philox_notices folder)
  if(NOT FASTATTN_HAS_CUDA)
    return()
  endif()
  find_file(philox curand_philox4x32_x.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED NO_CACHE)
  file(READ ${philox} header)
  string(FIND "${header}" "\n#" first_directive)
  string(SUBSTRING "${header}" 0 ${first_directive} notices)
  file(WRITE ${PROJECT_BINARY_DIR}/curand_philox.txt "${notices}")
  install(FILES ${PROJECT_BINARY_DIR}/curand_philox.txt DESTINATION ${folder})
endfunction()

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  if(FASTATTN_HAS_CUDA)
    # dlopen then finds cuBLASLt in NVIDIA's package of the same environment. As a RUNPATH, this
    # yields to LD_LIBRARY_PATH.
    set(cublas_folder cu${CUDAToolkit_VERSION_MAJOR})
    if(CUDAToolkit_VERSION_MAJOR EQUAL 12)
      set(cublas_folder cublas)
    endif()
    set_target_properties(fastattn PROPERTIES
      INSTALL_RPATH "$ORIGIN/../nvidia/${cublas_folder}/lib" BUILD_WITH_INSTALL_RPATH ON)
    target_link_options(fastattn PRIVATE LINKER:--enable-new-dtags)
  endif()
  # A wheel holds no links.
  fastattn_install(fastattn fastattn/include fastattn/cmake NAMELINK_SKIP)
  fastattn_install_philox_notices(${SKBUILD_METADATA_DIR}/licenses)
  return()
endif()

fastattn_install(${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR}
                 ${CMAKE_INSTALL_LIBDIR}/cmake/fastattn)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/THIRD_PARTY_NOTICES.md
        DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/fastattn)
fastattn_install_philox_notices(${CMAKE_INSTALL_DATADIR}/doc/fastattn)

# Paths start from the .pc file's own folder, so that the prefix can be chosen or moved later.
file(RELATIVE_PATH libdir_to_includedir
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/fastattn.pc.in fastattn.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fastattn.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
