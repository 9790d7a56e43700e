foreach(topic files hosts http login reference retry)
  dsec_test(test_oci_${topic} SOURCES test_${topic}.c mutate.c LIBRARIES dsec_oci dsec_test_support PkgConfig::JANSSON)
endforeach()
