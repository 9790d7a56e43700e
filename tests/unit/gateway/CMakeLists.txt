foreach(name http routes translation)
  dsec_test(test_gateway_${name} SOURCES test_${name}.c LIBRARIES dsec_gateway dsec_test_support)
endforeach()
