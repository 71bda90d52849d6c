/* What a recording is asked for, and what it reports. The command and the library fill in the same options,
 * and trace hardware (recorder.h) and the emulator (emulate/emulate.h) give the same result. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/vec.h"
#include "capture/endings.h"

#include <sys/types.h>

typedef VEC(pid_t) pid_list;

struct perf_tap;
struct samplers;

/* Only `output`, `recorder` and something to trace are required. Zero or NULL gives the default. */
struct record_options {
    const char *output;
    const char *recorder;       /* its name and version, which the file notes */
    const char *const *command; /* the program to run and its arguments, up to a NULL */
    const struct perf_tap *tap; /* is given all that the capture is; see capture/perf/writer.h */
    const char *event;          /* in perf's syntax; the default traces user mode */

    /* These choose the target (target.h), and are for hardware only. */
    pid_t workload; /* a process that is about to exec, and is traced from then on */
    pid_list pids, tids;
    pid_t excluded_thread; /* of one of the `pids` */
    const char *cpus;      /* a list such as "0-3". Without pids or tids, all that runs there is traced */
    bool all_cpus;
    bool per_thread; /* a ring buffer for each thread, not each CPU. New threads are then not followed */

    const char *filter;           /* see filter.c */
    const char *executable;       /* the file that a filter means if it names none */
    const char *trigger;          /* see trigger/trigger.h; it needs is_snapshot */
    bool is_snapshot;             /* save only what the ring buffers hold at each snapshot */
    uint64_t trigger_delay;       /* from a hit to its snapshot, in nanoseconds */
    uint64_t max_snapshots;       /* after which the recording is over */
    uint64_t data_size, aux_size; /* of each ring buffer's two areas, in bytes */

    /* The rest is for hardware only. */
    bool copies_kernel;              /* see kcore.h */
    const struct samplers *samplers; /* see samplers.h; they must outlive the recorder */
    uint64_t window, every;     /* a duty cycle: tracing is on for `window` nanoseconds in each `every` */
    uint64_t flush_period;      /* see flush_sink in recorder.c; in nanoseconds, or UINT64_MAX for never */
    const char *build_id_cache; /* the folder that gets a copy of the vdso */
};

struct record_result {
    const char *protocol;
    uint64_t file_size;
    struct buffer warnings; /* the caller frees them, also after a failure */
    struct ending crash;    /* of the first process that crashed; its pid is 0 if none did */
    uint64_t snapshots;

    /* From hardware. */
    uint64_t trace_size;
    uint64_t samples; /* of the events beside the trace */
    uint64_t losses;  /* how often the kernel had to drop trace */

    /* From the emulator. */
    uint64_t instructions, threads;
    int status, signal; /* as in struct child */
    bool reads_log;     /* QEMU loads no plugin */
};

static inline bool record_attaches(const struct record_options *options)
{
    return options->pids.count || options->tids.count;
}

/* Warnings tell the user what a capture lacks. They are C strings, one after another in a buffer. */
#define warnings_add(warnings, ...) (buffer_printf(warnings, __VA_ARGS__), buffer_add_byte(warnings, 0))

/* Returns NULL after the last one. */
static inline const char *warnings_get(const struct buffer *warnings, size_t index)
{
    const uint8_t *end;
    for (size_t at = 0; at < warnings->size && (end = memchr(warnings->bytes + at, 0, warnings->size - at));
         at = (size_t)(end + 1 - warnings->bytes))
        if (index-- == 0)
            return (const char *)warnings->bytes + at;
    return NULL;
}
