target_sources(fastattn PRIVATE api.cpp plan.cpp table.cpp)
if(FASTATTN_HAS_CUDA)
  add_subdirectory(cuda)
endif()
