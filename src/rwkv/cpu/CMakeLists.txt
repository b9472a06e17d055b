target_sources(fastattn PRIVATE blocks.cpp products.cpp quantize.cpp slots.cpp wkv.cpp)
