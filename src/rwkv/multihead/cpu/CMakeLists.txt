target_sources(fastattn PRIVATE recurrence.cpp)
