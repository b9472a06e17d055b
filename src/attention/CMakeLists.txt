target_sources(fastattn PRIVATE
  api.cpp cache_append_check.cpp cache_append_cpu.cpp merge_check.cpp merge_cpu.cpp plan.cpp
  table.cpp)
if(FASTATTN_HAS_CUDA)
  add_subdirectory(cuda)
endif()
