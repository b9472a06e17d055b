# Each folder adds its sources to one of three targets:
#   fastattn        host code
#   fastattn_cuda   device code for every supported card, with PTX for later ones
#   fastattn_sm90   device code that uses Hopper's own instructions

function(fastattn_configure_library target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE FASTATTN_HAS_CUDA=$<BOOL:${FASTATTN_HAS_CUDA}>)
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
  fastattn_add_device_code(fastattn_cuda "80-real;90-real;80-virtual")
  fastattn_add_device_code(fastattn_sm90 "90a-real")
  target_link_libraries(fastattn PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  add_subdirectory(cuda)
endif()

add_subdirectory(core)
add_subdirectory(cpu)
add_subdirectory(kernels)
add_subdirectory(attention)
add_subdirectory(softmax)
add_subdirectory(staged)
add_subdirectory(blocksparse)
add_subdirectory(transducer)
add_subdirectory(rwkv)
