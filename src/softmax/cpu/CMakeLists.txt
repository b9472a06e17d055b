target_sources(fastattn PRIVATE backward.cpp forward.cpp piece_bytes.cpp)
