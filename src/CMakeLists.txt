# Each folder lists its sources as
#   HOST   for every build
#   CUDA   for a build with the GPU backends
#   SM90   device code that uses Hopper's own instructions
function(fastattn_add_sources)
  cmake_parse_arguments(PARSE_ARGV 0 listed "" "" "HOST;CUDA;SM90")
  target_sources(fastattn PRIVATE ${listed_HOST})
  if(FASTATTN_HAS_CUDA)
    foreach(source IN LISTS listed_CUDA)
      if(source MATCHES "\\.cu$")
        target_sources(fastattn_cuda PRIVATE ${source})
      else()
        target_sources(fastattn PRIVATE ${source})
      endif()
    endforeach()
  endif()
  if(FASTATTN_HAS_SM90)
    target_sources(fastattn_sm90 PRIVATE ${listed_SM90})
  endif()
endfunction()

function(fastattn_configure_library target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE
    FASTATTN_HAS_CUDA=$<BOOL:${FASTATTN_HAS_CUDA}> FASTATTN_HAS_SM90=$<BOOL:${FASTATTN_HAS_SM90}>)
  fastattn_enable_warnings(${target})
endfunction()

function(fastattn_add_device_code target architectures)
  add_library(${target} OBJECT)
  fastattn_configure_library(${target})
  set_target_properties(${target} PROPERTIES
    CUDA_STANDARD 20 CUDA_ARCHITECTURES "${architectures}")
  target_compile_options(${target} PRIVATE --expt-relaxed-constexpr -Xfatbin=-compress-all)
  target_sources(fastattn PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

add_library(fastattn SHARED)
add_library(fastattn::fastattn ALIAS fastattn)
fastattn_configure_library(fastattn)
target_include_directories(fastattn INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(fastattn PROPERTIES
  SOVERSION 1 LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Worker threads and fork handlers outlive every handle, so the library is never unloaded.
target_link_options(fastattn PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)

find_package(Threads REQUIRED)
target_link_libraries(fastattn PRIVATE Threads::Threads)

if(FASTATTN_HAS_CUDA)
  # Code for each chosen architecture, and PTX of the oldest for every other card after it.
  list(GET fastattn_architectures 0 oldest)
  list(TRANSFORM fastattn_architectures APPEND -real OUTPUT_VARIABLE real)
  fastattn_add_device_code(fastattn_cuda "${real};${oldest}-virtual")
  set_property(SOURCE cuda/runtime/context.cpp
               PROPERTY COMPILE_DEFINITIONS FASTATTN_OLDEST_ARCHITECTURE=${oldest})
  target_link_libraries(fastattn PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
endif()
if(FASTATTN_HAS_SM90)
  fastattn_add_device_code(fastattn_sm90 90a-real)
endif()

foreach(folder core cpu cuda shared attention softmax staged blocksparse transducer recurrence rwkv)
  add_subdirectory(${folder})
endforeach()
