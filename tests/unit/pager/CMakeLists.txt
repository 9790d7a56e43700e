foreach(topic cache issuer prefetch_list readahead spans turns)
  dsec_test(test_pager_${topic} SOURCES test_${topic}.c LIBRARIES dsec_pager_parts dsec_test_support)
endforeach()
dsec_test(test_pager_serving SOURCES rig.c test_serving.c
          LIBRARIES dsec_pager dsec_layer_format dsec_store dsec_test_support)
target_link_libraries(test_pager_prefetch_list PRIVATE PkgConfig::ZSTD)
