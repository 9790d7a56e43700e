# A project of its own, built against an installed libdsec.
cmake_minimum_required(VERSION 3.22)
project(dsec_examples LANGUAGES C)

find_package(dsec 0.1 REQUIRED)

add_executable(rollout rollout.c)
target_link_libraries(rollout PRIVATE dsec::dsec)
