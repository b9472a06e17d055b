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
