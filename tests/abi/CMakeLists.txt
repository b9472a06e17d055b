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

# A program of one release, which sees only that release's headers, and the test that runs it.
function(fastattn_frozen_release version)
  string(REPLACE . _ client fastattn_client_${version})
  set(folder ${CMAKE_CURRENT_SOURCE_DIR}/v${version})
  add_executable(${client} ${ARGN} ${folder}/client/main.c)
  set_target_properties(${client} PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
  target_link_libraries(${client} PRIVATE fastattn::fastattn m)
  fastattn_enable_warnings(${client})
  # Included first, its headers keep out those that an earlier release's sources name.
  target_compile_options(${client} PRIVATE -include ${folder}/include/fastattn/fastattn.h)
  # release.cmake needs lazy binding, whatever the toolchain's default.
  target_compile_options(${client} PRIVATE -O0 -fplt)
  target_link_options(${client} PRIVATE LINKER:-z,lazy)

  add_test(NAME abi.v${version} COMMAND ${CMAKE_COMMAND}
    -DFROZEN=${folder}/abi.txt -DCURRENT=${PROJECT_SOURCE_DIR}/bindings/abi.txt
    -DCLIENT=$<TARGET_FILE:${client}> -P ${CMAKE_CURRENT_SOURCE_DIR}/release.cmake)
endfunction()

set(client_1_0 attention.c blocksparse.c core.c rwkv.c structs.c tensors.c transducer.c)
list(TRANSFORM client_1_0 PREPEND v1.0/client/)
set(client_1_1 attention.c core.c recurrence.c rwkv7.c transducer.c)
list(TRANSFORM client_1_1 PREPEND v1.1/client/)
fastattn_frozen_release(1.0 ${client_1_0})
fastattn_frozen_release(1.1 ${client_1_0} ${client_1_1})
