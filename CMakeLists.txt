cmake_minimum_required(VERSION 3.25)

include(cmake/Version.cmake)
project(fastattn VERSION ${FASTATTN_VERSION} LANGUAGES C CXX)

set(FASTATTN_CUDA AUTO CACHE STRING "Build the GPU backends: ON, OFF or AUTO")
option(FASTATTN_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Compilers.cmake)
add_subdirectory(src)
