# The library under stand-ins for drivers that this machine does not have, and for a profiler.
add_library(fastattn_fake_driver SHARED fake_driver.c)
set_target_properties(fastattn_fake_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
target_include_directories(fastattn_fake_driver SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(fastattn_fake_driver PRIVATE ${CMAKE_DL_LIBS})

add_executable(fastattn_driver_tests driver_test.c)
target_link_libraries(fastattn_driver_tests PRIVATE fastattn::fastattn fastattn_fake_driver)
fastattn_enable_warnings(fastattn_fake_driver)
fastattn_enable_warnings(fastattn_driver_tests)

foreach(kind old no_pools no_tensor_maps)
  add_test(NAME driver.${kind} COMMAND fastattn_driver_tests ${kind})
  set_tests_properties(driver.${kind} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
set_tests_properties(driver.no_pools driver.no_tensor_maps PROPERTIES LABELS gpu)

add_library(fastattn_fake_profiler MODULE fake_profiler.c)
target_include_directories(fastattn_fake_profiler SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
fastattn_enable_warnings(fastattn_fake_profiler)
add_test(NAME driver.nvtx COMMAND fastattn_client_1_0)
set_tests_properties(driver.nvtx PROPERTIES
  ENVIRONMENT NVTX_INJECTION64_PATH=$<TARGET_FILE:fastattn_fake_profiler>
  PASS_REGULAR_EXPRESSION "push fastattn:attention_backward pop fastattn")
