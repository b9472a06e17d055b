# Checks the built library against the headers. Takes LIBRARY, HEADERS (a folder) and READELF.
cmake_minimum_required(VERSION 3.25)

function(read_elf option result)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${READELF} --wide ${option} ${LIBRARY}
    OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${output}" PARENT_SCOPE)
endfunction()

read_elf(--dynamic dynamic)
if(NOT dynamic MATCHES "soname: \\[libfastattn\\.so\\.1\\]")
  message(SEND_ERROR "The soname is not libfastattn.so.1:\n${dynamic}")
endif()
if(dynamic MATCHES "Shared library: \\[(lib(cu|nv)[^\n]*)\\]")
  message(SEND_ERROR "The library depends on ${CMAKE_MATCH_1}")
endif()

# A defined symbol has a section number where others have UND or ABS.
read_elf(--dyn-syms symbols)
string(REGEX MATCHALL "(GLOBAL|WEAK|UNIQUE) +[A-Z]+ +[0-9]+ [^@\n]+" exported "${symbols}")
list(TRANSFORM exported REPLACE ".* " "")

set(declared "")
file(GLOB headers ${HEADERS}/*.h)
foreach(header IN LISTS headers)
  file(READ ${header} source)
  string(REGEX MATCHALL "\nFASTATTN_API [^(]*[ \n]fastattn_[a-z0-9_]+" functions "${source}")
  list(TRANSFORM functions REPLACE ".*[ \n]" "")
  list(APPEND declared ${functions})

  string(REGEX MATCHALL "#include <[^>]+>" includes "${source}")
  list(FILTER includes EXCLUDE REGEX "<std(def|int)\\.h>")
  if(includes)
    message(SEND_ERROR "${header} has ${includes}")
  endif()
endforeach()

set(missing ${declared})
list(REMOVE_ITEM missing ${exported})
list(REMOVE_ITEM exported ${declared})
if(NOT declared OR missing OR exported)
  message(SEND_ERROR "Not exported: ${missing}\nExported but not declared: ${exported}")
endif()
