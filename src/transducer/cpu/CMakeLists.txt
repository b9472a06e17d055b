target_sources(fastattn PRIVATE fused.cpp joint.cpp lattice.cpp loss.cpp nodes.cpp)
