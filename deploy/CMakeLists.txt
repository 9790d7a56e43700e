# What `cmake --install` installs. Each component is one of make-packages' Debian packages.
set(helpers ${CMAKE_INSTALL_LIBEXECDIR}/dsec)
set(shared ${CMAKE_INSTALL_DATADIR})

# The daemon finds its helpers beside its own file.
install(TARGETS dsecd dsec-agent dsec-cell dsec-keeper dsec-launcher dsec-netd dsec-pager dsec-router dsec-steward
        RUNTIME DESTINATION ${helpers} COMPONENT daemon)
file(RELATIVE_PATH bin_to_daemon ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/dsec/dsecd)
file(CREATE_LINK ${bin_to_daemon} ${CMAKE_CURRENT_BINARY_DIR}/dsecd SYMBOLIC)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dsecd TYPE BIN COMPONENT daemon)
install(FILES systemd/dsecd.service DESTINATION lib/systemd/system COMPONENT daemon)
install(FILES systemd/dsecd.conf prometheus/alerts.yml services.ini dsec-agent.service DESTINATION ${shared}/dsec
        COMPONENT daemon)
install(PROGRAMS demo fetch-kernel make-root raise-limits DESTINATION ${shared}/dsec/deploy COMPONENT daemon)
install(FILES host.sh packages.txt DESTINATION ${shared}/dsec/deploy COMPONENT daemon)
install(FILES completion/dsecd.bash DESTINATION ${shared}/bash-completion/completions RENAME dsecd COMPONENT daemon)

install(TARGETS dsec dsec-docker COMPONENT commands)
install(FILES completion/dsec.bash DESTINATION ${shared}/bash-completion/completions RENAME dsec COMPONENT commands)
install(FILES completion/dsec.zsh DESTINATION ${shared}/zsh/vendor-completions RENAME _dsec COMPONENT commands)
install(FILES completion/dsec.fish DESTINATION ${shared}/fish/vendor_completions.d COMPONENT commands)
install(FILES ../README.md TYPE DOC COMPONENT commands)
install(DIRECTORY ../docs TYPE DOC COMPONENT commands)
install(FILES ../examples/rollout.c DESTINATION ${shared}/doc/libdsec-dev COMPONENT headers)

function(manual_page name section program component)
  set(page ${name}.${section})
  add_custom_command(OUTPUT ${page} DEPENDS man/make-page man/${page} ${program} VERBATIM
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/man/make-page ${CMAKE_CURRENT_SOURCE_DIR}/man/${page} $<TARGET_FILE:${program}>
            ${PROJECT_VERSION} ${page})
  add_custom_target(manual_of_${name} ALL DEPENDS ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section}
          COMPONENT ${component})
endfunction()

# The pages come from running the programs.
if(NOT CMAKE_CROSSCOMPILING AND NOT DSEC_SANITIZE)
  manual_page(dsecd 8 dsecd daemon)
  manual_page(dsec 1 dsec commands)
  manual_page(dsec-docker 1 dsec-docker commands)
  manual_page(libdsec 3 dsec headers)
endif()
