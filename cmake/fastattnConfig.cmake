include(${CMAKE_CURRENT_LIST_DIR}/fastattnTargets.cmake)
