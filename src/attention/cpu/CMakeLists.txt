target_sources(fastattn PRIVATE backward.cpp dropout.cpp forward.cpp scores.cpp)
