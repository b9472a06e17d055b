target_sources(fastattn PRIVATE head.cpp members.cpp recurrence.cpp)
