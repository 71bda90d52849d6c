/* Code that was compiled at run time. A JIT compiler may log it in a jitdump, which it maps so that the
 * recorder notes the file, or only name it in /tmp/perf-PID.map. */
#pragma once

#include "capture/capture.h"

bool jit_is_dump(const char *path);

/* Adds the code in a jitdump to the sideband. `time` is when the process mapped it, and `has_monotonic_clock`
 * says that the sideband's times are those of CLOCK_MONOTONIC. */
bool jit_load_dump(struct capture *capture, const char *path, int32_t pid, uint64_t time,
                   bool has_monotonic_clock, struct error *error);

/* After the sideband is finished. */
bool jit_load_names(struct capture *capture, struct error *error);
