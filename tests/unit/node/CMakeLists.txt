foreach(topic command_rules image_command lifecycle link spec)
  dsec_test(test_node_${topic} SOURCES test_${topic}.c LIBRARIES dsec_node dsec_test_support)
endforeach()
