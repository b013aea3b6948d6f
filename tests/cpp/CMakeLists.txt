# Unoptimised code is too slow under a sanitizer, and -O2 takes twice as long to build.
if(NOT CMAKE_BUILD_TYPE)
  target_compile_options(core PUBLIC -O1)
endif()
target_compile_definitions(core PUBLIC _GLIBCXX_ASSERTIONS)

set(suites codec headroom heap limits power stopped stress sum_tree workers)
# Only Linux has shared arenas, and an emulator does not hand on the mutex of a process that dies.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND suites killed)
endif()

list(TRANSFORM suites APPEND _test.cpp OUTPUT_VARIABLE suite_files)
add_executable(core_tests main.cpp audit.cpp replay.cpp views.cpp ${suite_files})
target_link_libraries(core_tests PRIVATE core)

foreach(suite IN LISTS suites)
  add_test(NAME ${suite} COMMAND core_tests ${suite})
endforeach()
add_test(NAME sum_tree_portable COMMAND core_tests sum_tree)
add_test(NAME codec_portable COMMAND core_tests codec)
set_tests_properties(sum_tree_portable codec_portable PROPERTIES ENVIRONMENT REPLAYCORE_PORTABLE=1)
set_tests_properties(${suites} sum_tree_portable codec_portable PROPERTIES TIMEOUT 300)
if(killed IN_LIST suites)
  add_test(NAME killed_freeing COMMAND core_tests killed_freeing)
  # They fork at each of several thousand stores, so they start first and run side by side.
  set_tests_properties(killed killed_freeing PROPERTIES TIMEOUT 900 COST 100)
endif()

# Takes about a minute, so it is built and run by hand.
add_executable(sum_tree_drift EXCLUDE_FROM_ALL sum_tree_drift.cpp)
target_link_libraries(sum_tree_drift PRIVATE core)
