/* Binaries are mapped, by us and by libdw, so reading one that has shrunk raises SIGBUS. This makes that an
 * error which names the file. */
#pragma once

void shrink_guard_install(void);
