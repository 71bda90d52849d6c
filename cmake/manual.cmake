# The manual pages, which the program writes from its option tables, and the bash completion.

install(FILES src/cli/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME unspool)

set(UNSPOOL_NATIVE_PROGRAM "" CACHE FILEPATH "In a cross build: an unspool for this machine, to write the manual pages")
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
    set(page_writer ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:unspool>)
else()
    find_program(TARGET_EMULATOR NAMES qemu-${CMAKE_SYSTEM_PROCESSOR} qemu-${CMAKE_SYSTEM_PROCESSOR}-static)
    if(TARGET_EMULATOR)
        set(page_writer ${TARGET_EMULATOR} -L "${CMAKE_SYSROOT}/" $<TARGET_FILE:unspool>)
    endif()
endif()
if(UNSPOOL_NATIVE_PROGRAM)
    set(page_writer ${UNSPOOL_NATIVE_PROGRAM})
elseif(NOT page_writer)
    message(WARNING "There will be no manual pages. A cross build writes them with qemu-user, "
                    "CMAKE_CROSSCOMPILING_EMULATOR or UNSPOOL_NATIVE_PROGRAM.")
    return()
endif()

set(page_folder ${PROJECT_BINARY_DIR}/man1)
add_custom_command(OUTPUT ${page_folder}/unspool.1 DEPENDS unspool VERBATIM
                   COMMAND ${CMAKE_COMMAND} -E make_directory ${page_folder}
                   COMMAND ${page_writer} --manual-pages ${page_folder})
add_custom_target(manual_pages ALL DEPENDS ${page_folder}/unspool.1)
install(DIRECTORY ${page_folder} DESTINATION ${CMAKE_INSTALL_MANDIR})
