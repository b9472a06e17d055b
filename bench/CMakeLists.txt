add_executable(fastattn_host_time host_time.cu)
set_target_properties(fastattn_host_time PROPERTIES
  OUTPUT_NAME host_time CUDA_STANDARD 20 CUDA_ARCHITECTURES "90-real;80-virtual")
target_link_libraries(fastattn_host_time PRIVATE fastattn::fastattn)
fastattn_enable_warnings(fastattn_host_time)
