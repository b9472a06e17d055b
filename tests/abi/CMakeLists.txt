# Each public header compiles alone, and twice over, as strict C99 with no implicit padding.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include
  ${PROJECT_SOURCE_DIR}/include/fastattn/*.h)
add_library(fastattn_headers_as_c OBJECT)
foreach(header IN LISTS headers)
  get_filename_component(name ${header} NAME_WE)
  file(CONFIGURE OUTPUT ${name}.c CONTENT "#include <${header}>\n#include <${header}>\n")
  target_sources(fastattn_headers_as_c PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
endforeach()
set_target_properties(fastattn_headers_as_c PROPERTIES
  C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
target_include_directories(fastattn_headers_as_c PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(fastattn_headers_as_c PRIVATE
  -Wall -Wextra -pedantic-errors -Wstrict-prototypes -Wpadded -Werror)

add_test(NAME abi COMMAND ${CMAKE_COMMAND}
  -DLIBRARY=$<TARGET_FILE:fastattn> -DHEADERS=${PROJECT_SOURCE_DIR}/include/fastattn
  -DREADELF=${CMAKE_READELF} -P ${CMAKE_CURRENT_SOURCE_DIR}/library.cmake)

# A program of release 1.0, which names that release's headers by their path.
add_executable(fastattn_client_1_0
  v1.0/client/attention.c
  v1.0/client/blocksparse.c
  v1.0/client/core.c
  v1.0/client/main.c
  v1.0/client/rwkv.c
  v1.0/client/structs.c
  v1.0/client/tensors.c
  v1.0/client/transducer.c)
set_target_properties(fastattn_client_1_0 PROPERTIES
  C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
target_link_libraries(fastattn_client_1_0 PRIVATE fastattn::fastattn m)
fastattn_enable_warnings(fastattn_client_1_0)
# release.cmake needs lazy binding, whatever the toolchain's default.
target_compile_options(fastattn_client_1_0 PRIVATE -O0 -fplt)
target_link_options(fastattn_client_1_0 PRIVATE LINKER:-z,lazy)

add_test(NAME abi.v1.0 COMMAND ${CMAKE_COMMAND}
  -DFROZEN=${CMAKE_CURRENT_SOURCE_DIR}/v1.0/abi.txt -DCURRENT=${PROJECT_SOURCE_DIR}/bindings/abi.txt
  -DCLIENT=$<TARGET_FILE:fastattn_client_1_0> -P ${CMAKE_CURRENT_SOURCE_DIR}/release.cmake)
