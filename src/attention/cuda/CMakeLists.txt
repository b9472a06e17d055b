target_sources(fastattn PRIVATE paged.cpp)
target_sources(fastattn_cuda PRIVATE bad_pages.cu cache_append.cu decode.cu)

file(GLOB sm80_instances CONFIGURE_DEPENDS instances/*_sm80_*.cu)
target_sources(fastattn_cuda PRIVATE dropout_mask.cu merge.cu ${sm80_instances})

file(GLOB sm90_instances CONFIGURE_DEPENDS instances/*_sm90_*.cu)
target_sources(fastattn_sm90 PRIVATE ${sm90_instances})
