# libfastattn_xla.so, through which XLA calls the library for fastattn.jax. It links to neither.
add_library(fastattn_xla SHARED handler.cpp library.cpp)
fastattn_configure_library(fastattn_xla)
set_target_properties(fastattn_xla PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_options(fastattn_xla PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_libraries(fastattn_xla PRIVATE ${CMAKE_DL_LIBS})
# Python looks for it beside the library, so whatever builds the one builds the other.
add_dependencies(fastattn fastattn_xla)

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  install(TARGETS fastattn_xla LIBRARY DESTINATION fastattn)
else()
  include(GNUInstallDirs)
  install(TARGETS fastattn_xla LIBRARY)
endif()
