foreach(topic host_name port_list progress_text pull_list shell_syntax unicode)
  dsec_test(test_cli_${topic} SOURCES test_${topic}.c LIBRARIES dsec_cli_text dsec_test_support)
endforeach()
