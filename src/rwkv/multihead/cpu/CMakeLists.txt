target_sources(fastattn PRIVATE head.cpp recurrence.cpp)
