/* Runs one function on several threads. */
#pragma once

#include "base/common.h"

enum { MAX_WORKERS = 1024 };

/* The number of CPUs that this process may use. */
unsigned workers_available(void);

/* Calls work(context, index) for indexes from 0 and waits for all. Index 0 runs on the caller's thread.
 * If the system refuses a thread fewer run, so the workers must draw their tasks from a shared source. */
void workers_run(unsigned count, void (*work)(void *context, unsigned index), void *context);
