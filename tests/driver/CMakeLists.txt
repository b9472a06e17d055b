# The library under drivers that this machine does not have.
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
