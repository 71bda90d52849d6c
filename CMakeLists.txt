cmake_minimum_required(VERSION 3.21)
file(STRINGS include/unspool/unspool.h version_parts REGEX "^#define UNSPOOL_VERSION_")
list(TRANSFORM version_parts REPLACE ".* " "")
list(JOIN version_parts . version)
project(unspool VERSION ${version} LANGUAGES C)

option(UNSPOOL_WERROR "Treat the compiler's warnings as errors" OFF)
option(UNSPOOL_TESTS "Build the tests, which need cmocka and the reference decoders" OFF)
set(UNSPOOL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_C_COMPILER_LAUNCHER)
    set(CMAKE_C_COMPILER_LAUNCHER ${CCACHE})
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
# Only builds with the tests keep assert(). The released library must never abort the program that uses it.
add_compile_definitions($<$<NOT:$<BOOL:${UNSPOOL_TESTS}>>:NDEBUG>)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    $<$<BOOL:${UNSPOOL_WERROR}>:-Werror>)
include_directories(src include)
include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# Every target links this, except the plugin: QEMU, which loads it, has no sanitizer runtime.
add_library(sanitizers INTERFACE)
if(UNSPOOL_SANITIZE)
    target_compile_options(sanitizers INTERFACE -fsanitize=${UNSPOOL_SANITIZE} -fno-sanitize-recover=all)
    target_link_options(sanitizers INTERFACE -fsanitize=${UNSPOOL_SANITIZE})
endif()

file(GLOB library_sources CONFIGURE_DEPENDS src/*/*.c src/capture/*/*.c src/export/*/*.c src/proto/*/*.c
     src/record/*/*.c src/stacks/*/*.c)
file(GLOB program_sources CONFIGURE_DEPENDS src/cli/*.c)
file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.c)
list(REMOVE_ITEM library_sources ${program_sources} ${api_sources})

add_library(unspool_core STATIC ${library_sources})
target_link_libraries(unspool_core PUBLIC dependencies sanitizers)
file(GLOB page_templates CONFIGURE_DEPENDS src/export/*/*.html)
set_source_files_properties(src/export/reports/flame_graph.c src/export/explanations/calls_page.c PROPERTIES OBJECT_DEPENDS "${page_templates}")
set_source_files_properties(src/replay/server.c PROPERTIES OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/src/replay/in_gdb.py)
include(cmake/library.cmake)

add_executable(unspool ${program_sources})
target_link_libraries(unspool PRIVATE unspool_core)
install(TARGETS unspool)
if(UNSPOOL_TESTS)
    install(CODE [[message(WARNING "This is a build with the tests, in which a failed assertion aborts the program. "
                                   "`make release` builds without them.")]])
endif()
add_subdirectory(src/emulate)
include(cmake/manual.cmake)
include(cmake/package.cmake)

if(UNSPOOL_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
