cmake_minimum_required(VERSION 3.25)

include(cmake/Version.cmake)
project(fastattn VERSION ${FASTATTN_VERSION} LANGUAGES C CXX)

set(FASTATTN_CUDA AUTO CACHE STRING "Build the GPU backends: ON, OFF or AUTO")
option(FASTATTN_WERROR "Treat warnings as errors" OFF)
option(FASTATTN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FASTATTN_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Compilers.cmake)
add_subdirectory(src)

if(FASTATTN_BUILD_TESTS AND EXISTS ${PROJECT_SOURCE_DIR}/tests/CMakeLists.txt)
  enable_testing()
  add_subdirectory(tests)
endif()
if(FASTATTN_BUILD_EXAMPLES AND EXISTS ${PROJECT_SOURCE_DIR}/examples/CMakeLists.txt)
  add_subdirectory(examples)
endif()
