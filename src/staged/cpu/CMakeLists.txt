target_sources(fastattn PRIVATE products.cpp)
