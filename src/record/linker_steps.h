/* A breakpoint on a function of a program must be set after its file is mapped and before it runs. So the
 * held program is stopped at its exec, and then at each system call of its dynamic linker, until that is
 * done. */
#pragma once

#include "record/child.h"
#include "record/recorder.h"

/* Releases the program, as child_release does, and returns once the trigger is armed or the linker is done.
 * If this fails, the program is gone. */
bool release_with_trigger(struct child *child, const char *path, struct recorder *recorder,
                          struct error *error);
