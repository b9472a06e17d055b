target_sources(fastattn PRIVATE blocks.cpp prefix_mask.cpp product.cpp softmax.cpp)
