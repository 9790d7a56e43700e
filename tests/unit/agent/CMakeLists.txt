# dsec_agent is built without ASan, so the parts that stand alone are compiled again here, with it.
foreach(topic ring settings tally user)
  dsec_test(test_agent_${topic} SOURCES test_${topic}.c ${PROJECT_SOURCE_DIR}/src/agent/${topic}.c
            LIBRARIES dsec_test_support)
endforeach()
dsec_test(test_agent_shell_script SOURCES test_shell_script.c LIBRARIES dsec_agent dsec_test_support)
dsec_test(test_agent_meminfo SOURCES test_meminfo.c ${PROJECT_SOURCE_DIR}/src/agent/meminfo_text.c
          LIBRARIES dsec_test_support)
set(agent ${PROJECT_SOURCE_DIR}/src/agent)
dsec_test(test_agent_shell_files SOURCES test_shell_files.c ${agent}/elf_needs.c ${agent}/settings.c ${agent}/shell_files.c
          LIBRARIES dsec_test_support)
dsec_test(test_agent_usage SOURCES test_usage.c ${agent}/usage.c LIBRARIES dsec_test_support)
