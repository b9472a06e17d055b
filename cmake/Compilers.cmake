# Finds ccache and the CUDA compiler, and sets FASTATTN_HAS_CUDA, FASTATTN_HAS_SM90 and the warnings.

if(PROJECT_IS_TOP_LEVEL)
  find_program(FASTATTN_CCACHE ccache)
  foreach(language C CXX CUDA)
    if(FASTATTN_CCACHE AND NOT DEFINED CMAKE_${language}_COMPILER_LAUNCHER
       AND NOT DEFINED ENV{CMAKE_${language}_COMPILER_LAUNCHER})
      set(CMAKE_${language}_COMPILER_LAUNCHER ${FASTATTN_CCACHE})
    endif()
  endforeach()
endif()

if(FASTATTN_CUDA AND NOT CMAKE_CUDA_COMPILER)
  # Forget an earlier failure: the Toolkit may have been installed since.
  unset(CMAKE_CUDA_COMPILER CACHE)
  # NVIDIA's installers do not put nvcc on the PATH.
  find_program(fastattn_nvcc nvcc NO_CACHE
    PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  if(fastattn_nvcc AND NOT DEFINED ENV{CUDACXX})
    set(ENV{CUDACXX} ${fastattn_nvcc})
  endif()
endif()

# NVIDIA's Python packages keep their libraries in lib, where nvcc does not look, and have no
# libcudart.so, by which FindCUDAToolkit finds the others.
set(fastattn_nvcc "$ENV{CUDACXX}")
if(CMAKE_CUDA_COMPILER)
  set(fastattn_nvcc ${CMAKE_CUDA_COMPILER})
endif()
if(FASTATTN_CUDA AND fastattn_nvcc MATCHES "^(.*/nvidia/cu([0-9]+))/bin/nvcc$")
  set(CUDA_CUDART ${CMAKE_MATCH_1}/lib/libcudart.so.${CMAKE_MATCH_2} CACHE FILEPATH "CUDA runtime")
  string(JOIN ":" fastattn_library_path ${CMAKE_MATCH_1}/lib $ENV{LIBRARY_PATH})
  set(ENV{LIBRARY_PATH} ${fastattn_library_path})
endif()

set(FASTATTN_HAS_CUDA OFF)
if(FASTATTN_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(FASTATTN_HAS_CUDA ON)
  endif()
elseif(FASTATTN_CUDA)
  set(FASTATTN_HAS_CUDA ON)
endif()

if(FASTATTN_HAS_CUDA)
  enable_language(CUDA)
  # cudaGetDriverEntryPointByVersion arrived in 12.5.
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.5)
    if(NOT FASTATTN_CUDA STREQUAL "AUTO")
      message(FATAL_ERROR "fastattn needs CUDA 12.5 or later, not ${CMAKE_CUDA_COMPILER_VERSION}")
    endif()
    message(WARNING "CUDA ${CMAKE_CUDA_COMPILER_VERSION} is older than 12.5: building for the CPU")
    set(FASTATTN_HAS_CUDA OFF)
  endif()
endif()

set(FASTATTN_HAS_SM90 OFF)
if(FASTATTN_HAS_CUDA)
  set(fastattn_architectures ${FASTATTN_CUDA_ARCHITECTURES})
  if(NOT "${fastattn_architectures};" MATCHES "^(([89]|1[0-9])[0-9];)+$")
    message(FATAL_ERROR "FASTATTN_CUDA_ARCHITECTURES is '${FASTATTN_CUDA_ARCHITECTURES}', but must "
                        "list compute capabilities from 80 up, such as 86 or '80;90'")
  endif()
  list(REMOVE_DUPLICATES fastattn_architectures)
  list(SORT fastattn_architectures COMPARE NATURAL)
  if(90 IN_LIST fastattn_architectures)
    set(FASTATTN_HAS_SM90 ON)
  endif()
  find_package(CUDAToolkit REQUIRED)
  # CMake 3.25.1 does not know nvcc's flag for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
message(STATUS "fastattn: CUDA backends ${FASTATTN_HAS_CUDA}")

function(fastattn_enable_warnings target)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:C,CXX>:-Wall -Wextra -Wpedantic -Wshadow>
    $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>)
  if(FASTATTN_WERROR)
    target_compile_options(${target} PRIVATE
      $<$<COMPILE_LANGUAGE:C,CXX>:-Werror>
      $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
  endif()
endfunction()
