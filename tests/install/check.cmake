# One install test. CMakeLists.txt, beside this script, gives it its variables.
cmake_minimum_required(VERSION 3.25)

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ECHO STDOUT COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(consumer ${CMAKE_CURRENT_LIST_DIR}/consumer)
set(prefix ${SCRATCH}/moved)
file(REMOVE_RECURSE ${SCRATCH})
unset(ENV{DESTDIR})
run(${CMAKE_COMMAND} --install ${BUILD} --config "${CONFIG}" --prefix ${SCRATCH}/installed)
file(RENAME ${SCRATCH}/installed ${prefix})

if(METHOD STREQUAL "find_package")
  run(${CMAKE_COMMAND} -S ${consumer} -B ${SCRATCH}/build -G ${GENERATOR}
      -DCMAKE_C_COMPILER=${COMPILER} -DCMAKE_C_FLAGS=${FLAGS} -DCMAKE_PREFIX_PATH=${prefix}
      -DWANTED_VERSION=${VERSION})
  run(${CMAKE_COMMAND} --build ${SCRATCH}/build --target run)
else()
  set(ENV{PKG_CONFIG_PATH} ${prefix}/${LIBDIR}/pkgconfig)
  execute_process(COMMAND ${PKG_CONFIG} --cflags --libs "fastattn = ${VERSION}"
                  OUTPUT_VARIABLE package_flags COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(flags UNIX_COMMAND "${FLAGS} ${package_flags}")
  run(${COMPILER} -std=c99 -pedantic-errors ${consumer}/main.c ${flags}
      -Wl,-rpath,${prefix}/${LIBDIR} -o ${SCRATCH}/consumer)
  run(${SCRATCH}/consumer)
endif()
file(REMOVE_RECURSE ${SCRATCH})
