include(CMakePackageConfigHelpers)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET GLOBAL libarchive)

add_library(dsec_sdk_objects OBJECT
  arena.c arguments.c build.c call.c call_plan.c changes.c client.c console.c convert.c copy.c create.c devices.c evacuate.c
  exec.c exec_control.c files.c grade.c images.c import.c input.c jobs.c journal.c kill.c languages.c long_call.c
  names.c network.c nodes.c op.c pause.c port.c projects.c queue.c repeat.c replay.c replay_setting.c replay_upload.c
  root_archive.c sandbox.c screenshot.c stored.c tokens.c transfer.c unary.c unreachable.c)
target_link_libraries(dsec_sdk_objects PUBLIC dsec_rpc_client PkgConfig::ARCHIVE Threads::Threads)

# Users of either library see the public headers alone. The static one is for programs of this tree.
add_library(dsec_sdk SHARED)
add_library(dsec_sdk_static STATIC)
foreach(library dsec_sdk dsec_sdk_static)
  target_link_libraries(${library} PRIVATE dsec_sdk_objects)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/libdsec.map)
set_target_properties(dsec_sdk PROPERTIES OUTPUT_NAME dsec EXPORT_NAME dsec VERSION 1.5.0 SOVERSION 1
                                          LINK_DEPENDS ${version_script})
# nodelete: gRPC keeps a pointer to our log function, and has threads that outlast the last client for a moment.
target_link_options(dsec_sdk PRIVATE -Wl,--version-script=${version_script} -Wl,--no-undefined-version -Wl,-z,nodelete)

# The package files find everything from their own place, so an installed tree can be moved.
set(pc_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/dsec)
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(dsec.pc.in dsec.pc @ONLY)
write_basic_package_version_file(dsec-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS dsec_sdk EXPORT dsec LIBRARY COMPONENT library NAMELINK_COMPONENT headers)
install(EXPORT dsec NAMESPACE dsec:: FILE dsec-config.cmake DESTINATION ${cmake_dir} COMPONENT headers)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/dsec TYPE INCLUDE COMPONENT headers)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dsec-config-version.cmake DESTINATION ${cmake_dir} COMPONENT headers)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dsec.pc DESTINATION ${pc_dir} COMPONENT headers)
