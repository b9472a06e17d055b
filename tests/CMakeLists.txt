# One executable holds every C++ test, so that a run starts CUDA once and shares its oracles.

# Debian's GoogleTest and the fetched one are static, so the executable can move to another machine.
find_package(GTest 1.12 CONFIG QUIET)
if(NOT GTest_FOUND)
  include(FetchContent)
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  set(BUILD_SHARED_LIBS OFF)
  FetchContent_Declare(googletest
    GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON SYSTEM)
  FetchContent_MakeAvailable(googletest)
endif()
find_package(Threads REQUIRED)

add_executable(fastattn_tests
  support/accuracy.cpp
  support/batch.cpp
  support/cases.cpp
  support/device.cpp
  support/fixture.cpp
  support/main.cpp
  support/numbers.cpp
  support/parallel.cpp
  support/statistics.cpp
  support/tensor.cpp
  attention/call.cpp
  attention/case.cpp
  attention/check.cpp
  attention/inputs.cpp
  attention/oracle.cpp
  attention/paged_call.cpp
  attention/paged_case.cpp
  attention/patterns.cpp
  softmax/call.cpp
  softmax/oracle.cpp
  staged/call.cpp
  staged/oracle.cpp
  blocksparse/call.cpp
  blocksparse/fused.cpp
  blocksparse/oracle.cpp
  blocksparse/pattern.cpp
  transducer/call.cpp
  transducer/case.cpp
  transducer/oracle.cpp
  transducer/reference.cpp
  transducer/samples.cpp
  rwkv/call.cpp
  rwkv/oracle.cpp
  rwkv/oracle7.cpp
  rwkv/recurrence.cpp
  wkv/call.cpp
  wkv/case.cpp
  wkv/oracle.cpp
  delta/call.cpp
  delta/conv.cpp
  delta/oracle.cpp
  delta/rule.cpp
  lifetime/workload.cpp
  support/support_test.cpp
  abi/structs_test.cpp
  core/context_test.cpp
  core/copy_test.cpp
  core/graph_test.cpp
  core/tensor_test.cpp
  lifetime/threads_test.cpp
  lifetime/handles_test.cpp
  lifetime/fork_test.cpp
  attention/oracle_test.cpp
  attention/shapes_test.cpp
  attention/options_test.cpp
  attention/features_test.cpp
  attention/block_mask_test.cpp
  attention/skipping_test.cpp
  attention/gradients_test.cpp
  attention/deterministic_test.cpp
  attention/background_test.cpp
  attention/merge_test.cpp
  attention/paged_test.cpp
  attention/serving_test.cpp
  attention/invariance_test.cpp
  attention/wide_test.cpp
  attention/cache_append_test.cpp
  attention/rotary_test.cpp
  attention/variants_test.cpp
  attention/few_queries_test.cpp
  attention/repacked_test.cpp
  attention/float32_test.cpp
  attention/extremes_test.cpp
  attention/large_scores_test.cpp
  attention/dropout_test.cpp
  attention/property_test.cpp
  attention/faults_test.cpp
  attention/refusals_test.cpp
  attention/workspace_test.cpp
  attention/lifetime_test.cpp
  attention/large_test.cpp
  softmax/results_test.cpp
  softmax/contract_test.cpp
  staged/results_test.cpp
  staged/contract_test.cpp
  blocksparse/patterns_test.cpp
  blocksparse/results_test.cpp
  blocksparse/fused_test.cpp
  blocksparse/contract_test.cpp
  blocksparse/large_test.cpp
  transducer/results_test.cpp
  transducer/known_test.cpp
  transducer/contract_test.cpp
  transducer/skipping_test.cpp
  transducer/tdt_test.cpp
  rwkv/wkv_test.cpp
  rwkv/products_test.cpp
  rwkv/blocks_test.cpp
  rwkv/blocks7_test.cpp
  rwkv/refusals_test.cpp
  delta/oracle_test.cpp
  delta/rule_test.cpp
  delta/conv_test.cpp
  delta/chunks_test.cpp
  delta/contract_test.cpp
  wkv/oracle_test.cpp
  wkv/results_test.cpp
  wkv/contract_test.cpp)
if(FASTATTN_HAS_CUDA)
  target_sources(fastattn_tests PRIVATE
    core/cuda_test.cpp attention/cuda_test.cpp attention/paged_cuda_test.cpp
    attention/mapping_test.cpp softmax/cuda_test.cpp staged/cuda_test.cpp
    blocksparse/cuda_test.cpp transducer/cuda_test.cpp rwkv/cuda_test.cpp
    delta/cuda_test.cpp wkv/cuda_test.cpp)
  target_link_libraries(fastattn_tests PRIVATE CUDA::cudart_static)
  set_source_files_properties(lifetime/handles_test.cpp PROPERTIES
    COMPILE_DEFINITIONS FASTATTN_HAS_CUDA=1)
endif()

# The catalogue of calls, and the tests that run each of its operations.
set(catalogue calls/attention.cpp calls/blocksparse.cpp calls/cache.cpp calls/catalogue.cpp
  calls/delta.cpp calls/rwkv.cpp calls/staged.cpp calls/transducer.cpp calls/wkv.cpp)
set(fuzzing fuzz/core.cpp fuzz/embodied.cpp fuzz/monitor.cpp fuzz/mutant.cpp fuzz/target.cpp)
target_sources(fastattn_tests PRIVATE ${catalogue} ${fuzzing}
  fuzz/findings_test.cpp fuzz/seeded_test.cpp
  calls/call.cpp calls/compare.cpp calls/draw.cpp calls/placed.cpp calls/sweep.cpp
  calls/agreement_test.cpp calls/size_test.cpp calls/strides_test.cpp)
if(FASTATTN_HAS_CUDA)
  target_sources(fastattn_tests PRIVATE calls/cuda_test.cpp)
endif()

set_target_properties(fastattn_tests PROPERTIES
  CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF)
target_include_directories(fastattn_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fastattn_tests PRIVATE fastattn::fastattn GTest::gtest Threads::Threads)
fastattn_enable_warnings(fastattn_tests)
# Cases and argument structs name only the fields that differ from their defaults.
target_compile_options(fastattn_tests PRIVATE -Wno-missing-field-initializers)

# No test traps on floating-point exceptions, and this lets rounding loops use vectors.
target_compile_options(fastattn_tests PRIVATE -fno-trapping-math)

# Only a GPU plan builds gather tables, so their builder is compiled in to be tested without one.
set(grouping blocksparse/grouping_test.cpp ${PROJECT_SOURCE_DIR}/src/blocksparse/grouping.cpp
             ${PROJECT_SOURCE_DIR}/src/core/error_text.cpp)
target_sources(fastattn_tests PRIVATE ${grouping})
set_source_files_properties(${grouping} PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)

# Test bodies take far longer to optimise than to run; the oracles and tensors are the reverse.
get_target_property(bodies fastattn_tests SOURCES)
list(FILTER bodies INCLUDE REGEX "_test\\.cpp$")
list(REMOVE_ITEM bodies attention/large_test.cpp blocksparse/large_test.cpp)
list(APPEND bodies transducer/call.cpp transducer/samples.cpp rwkv/call.cpp blocksparse/call.cpp
  wkv/call.cpp delta/call.cpp ${catalogue} ${fuzzing} calls/sweep.cpp lifetime/workload.cpp)
set_source_files_properties(${bodies} PROPERTIES COMPILE_OPTIONS -O0)

option(FASTATTN_PRECOMPILE_GTEST "Precompile GoogleTest's header for the test bodies" OFF)
if(FASTATTN_PRECOMPILE_GTEST)
  # A precompiled header suits one optimisation level, so a target with the bodies' flags makes it.
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(fastattn_gtest_header OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  set_target_properties(fastattn_gtest_header PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF)
  target_link_libraries(fastattn_gtest_header PRIVATE GTest::gtest Threads::Threads)
  get_target_property(options fastattn_tests COMPILE_OPTIONS)
  target_compile_options(fastattn_gtest_header PRIVATE ${options} -O0)
  target_precompile_headers(fastattn_gtest_header PRIVATE <gtest/gtest.h>)

  target_precompile_headers(fastattn_tests REUSE_FROM fastattn_gtest_header)
  get_target_property(optimised fastattn_tests SOURCES)
  list(REMOVE_ITEM optimised ${bodies})
  set_source_files_properties(${optimised} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endif()

add_subdirectory(abi)
add_subdirectory(fuzz)
if(FASTATTN_HAS_CUDA)
  add_subdirectory(driver)
endif()

# TSan needs only these tests, which build in a fraction of the time. It cannot follow a fork.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  get_target_property(threaded fastattn_tests SOURCES)
  list(FILTER threaded INCLUDE REGEX "^(support|calls|lifetime)/")
  list(FILTER threaded EXCLUDE REGEX "^calls/.*_test")
  list(REMOVE_ITEM threaded support/support_test.cpp lifetime/fork_test.cpp)
  add_executable(fastattn_thread_tests ${threaded})
  foreach(property CXX_STANDARD CXX_EXTENSIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_LIBRARIES)
    get_target_property(value fastattn_tests ${property})
    set_property(TARGET fastattn_thread_tests PROPERTY ${property} ${value})
  endforeach()
  add_test(NAME threads COMMAND fastattn_thread_tests --gtest_filter=*/cpu)
endif()

add_test(NAME cpu COMMAND fastattn_tests --gtest_filter=-*/general:*/sm80:*/sm90)
foreach(backend general sm80 sm90)
  add_test(NAME ${backend} COMMAND fastattn_tests --gtest_filter=*/${backend})
  set_tests_properties(${backend} PROPERTIES
    LABELS gpu SKIP_REGULAR_EXPRESSION "No GPU here runs this backend")
endforeach()
