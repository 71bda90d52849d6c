# CPack runs this on the tree that it is about to pack, to add what Debian's policy asks for.

set(usr ${CPACK_TEMPORARY_DIRECTORY}/usr)

file(READ ${CPACK_UNSPOOL_SOURCE}/LICENSE licence)
file(WRITE ${usr}/share/doc/unspool/copyright "${licence}")
string(TIMESTAMP now "%a, %d %b %Y %H:%M:%S +0000" UTC)
file(WRITE ${usr}/share/doc/unspool/changelog "unspool (${CPACK_PACKAGE_VERSION}) unstable; urgency=medium\n\n"
     "  * The repository's log has the changes.\n\n -- ${CPACK_PACKAGE_CONTACT}  ${now}\n")
file(MAKE_DIRECTORY ${usr}/share/lintian/overrides)
file(COPY_FILE ${CMAKE_CURRENT_LIST_DIR}/lintian-overrides ${usr}/share/lintian/overrides/unspool)

file(GLOB texts ${usr}/share/man/man1/*.1 ${usr}/share/doc/unspool/changelog)
execute_process(COMMAND gzip -9n ${texts} COMMAND_ERROR_IS_FATAL ANY)
file(GLOB_RECURSE archives ${usr}/*.a)
execute_process(COMMAND ${CPACK_UNSPOOL_STRIP} --strip-debug --enable-deterministic-archives ${archives}
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND chmod -R u=rwX,go=rX ${usr} COMMAND_ERROR_IS_FATAL ANY)
