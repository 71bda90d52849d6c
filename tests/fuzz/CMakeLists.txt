# Each fuzz_*.c is a libFuzzer target. A build that is not instrumented for libFuzzer knows them only for the linter.

file(GLOB fuzz_targets CONFIGURE_DEPENDS fuzz_*.c)
file(GLOB fuzz_support CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM fuzz_support ${fuzz_targets})

add_library(fuzz_support STATIC EXCLUDE_FROM_ALL ${fuzz_support})
target_link_libraries(fuzz_support PUBLIC test_support)

add_custom_target(fuzzers)
foreach(source ${fuzz_targets})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} EXCLUDE_FROM_ALL ${source})
    target_link_libraries(${name} PRIVATE fuzz_support -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name})
endforeach()
