# Holds the library to an earlier release. Takes FROZEN and CURRENT (ABI listings) and CLIENT.
cmake_minimum_required(VERSION 3.25)

# Structs may grow and reserved fields may get a meaning. Every other line stays as it was.
file(STRINGS ${FROZEN} promised REGEX "^[a-z]")
list(FILTER promised EXCLUDE REGEX "^struct .* grows$|^field [a-z0-9_]+\\.reserved ")
file(STRINGS ${CURRENT} kept REGEX "^[a-z]")
set(broken ${promised})
list(REMOVE_ITEM broken ${kept})
if(broken)
  list(JOIN broken "\n  " lines)
  message(SEND_ERROR "${CURRENT} has lost these lines of ${FROZEN}:\n  ${lines}")
endif()

# The loader binds a function when it is first called, and so lists those that really ran.
execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=LD_BIND_NOW LD_DEBUG=bindings ${CLIENT}
  RESULT_VARIABLE status ERROR_VARIABLE log)
if(NOT status EQUAL 0)
  string(REGEX REPLACE "(^|\n) +[0-9]+:\t[^\n]*" "" own_errors "${log}")
  message(FATAL_ERROR "${CLIENT} failed: ${status}\n${own_errors}")
endif()
get_filename_component(program ${CLIENT} NAME)
string(REGEX MATCHALL "${program} \\[0\\] to [^\n`]*`fastattn_[a-z0-9_]+" called "${log}")
list(TRANSFORM called REPLACE ".*`" "")

set(functions ${promised})
list(FILTER functions INCLUDE REGEX "^function ")
list(TRANSFORM functions REPLACE "^function ([a-z0-9_]+).*" "\\1")
list(LENGTH functions count)
list(REMOVE_ITEM functions ${called})
if(count EQUAL 0 OR functions)
  message(FATAL_ERROR "Of ${count} functions, the client never called: ${functions}")
endif()
message(STATUS "The client called all ${count} functions")
