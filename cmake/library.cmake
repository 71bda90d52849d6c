# libunspool, shared and static, with its header and the files by which pkg-config and CMake find it. Both are the
# objects of src/api with as much of unspool_core as those need.

include(CMakePackageConfigHelpers)

add_library(unspool_api OBJECT ${api_sources})
target_link_libraries(unspool_api PRIVATE dependencies sanitizers)
target_sources(unspool_core PRIVATE $<TARGET_OBJECTS:unspool_api>)

set(version_script ${PROJECT_SOURCE_DIR}/abi/libunspool.map)
add_library(unspool_shared SHARED $<TARGET_OBJECTS:unspool_api>)
target_link_libraries(unspool_shared PRIVATE unspool_core)
target_link_options(unspool_shared PRIVATE LINKER:--version-script=${version_script},--no-undefined-version,--as-needed)
if(NOT UNSPOOL_SANITIZE)
    target_link_options(unspool_shared PRIVATE LINKER:--no-undefined)
endif()
# The ABI only ever grows, so the 1 does not follow the project's version.
set_target_properties(unspool_shared PROPERTIES OUTPUT_NAME unspool EXPORT_NAME unspool SOVERSION 1
                      VERSION 1.${PROJECT_VERSION} LINK_DEPENDS ${version_script})

# An archive has no hidden names, so its objects are linked into one, in which those are made local.
set(sealed_object ${PROJECT_BINARY_DIR}/libunspool.o)
add_custom_command(OUTPUT ${sealed_object}
                   COMMAND ${CMAKE_LINKER} -r -o ${sealed_object} $<TARGET_OBJECTS:unspool_api> $<TARGET_FILE:unspool_core>
                   COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${sealed_object}
                   DEPENDS unspool_core COMMAND_EXPAND_LISTS VERBATIM)
add_library(unspool_static STATIC ${sealed_object})
set_target_properties(unspool_static PROPERTIES OUTPUT_NAME unspool LINKER_LANGUAGE C)

# What the archive needs, by name, as the paths are this machine's.
get_target_property(needed dependencies INTERFACE_LINK_LIBRARIES)
list(TRANSFORM needed REPLACE "^.*/lib([^/]+)\\.(so|a)$" "\\1")
list(TRANSFORM needed REPLACE "^Threads::Threads$" pthread)
target_link_libraries(unspool_static INTERFACE ${needed})
list(JOIN needed " -l" private_libraries)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/unspool)
install(TARGETS unspool_shared unspool_static EXPORT unspool INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/unspool TYPE INCLUDE)
install(EXPORT unspool FILE unspoolConfig.cmake NAMESPACE unspool:: DESTINATION ${package_folder})
write_basic_package_version_file(unspoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/unspoolConfigVersion.cmake DESTINATION ${package_folder})

# Its folders are given from its own, so that the installed tree can move.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/unspool.pc.in unspool.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/unspool.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
