target_sources(fastattn PRIVATE context.cpp)
