/* Records a hardware trace into a perf.data. The recorder has no thread and handles no signal: its owner
 * calls recorder_wait and recorder_drain in turn, and says when to start, stop and take a snapshot.
 *
 * Every drain leaves a file that can be decoded, so a recorder that is killed loses only what came after. */
#pragma once

#include "record/scope.h"
#include "record/warnings.h"

struct recorder;

/* Only `output` and the scope are required. Nothing is used after recorder_open. */
struct recorder_options {
    const char *output;
    struct scope_request scope;
    const char *event;                 /* as perf spells it; NULL for the defaults, in user mode */
    const char *filter;                /* see filter.h */
    const char *program;               /* the file of filters that name none */
    const char *trigger;               /* see trigger.h; it implies is_snapshot */
    bool is_snapshot;                  /* keep only what is in the rings at each snapshot */
    bool copies_kernel;                /* `output` becomes a folder; see kcore.h */
    uint64_t records_size, trace_size; /* of each ring, in bytes */

    /* How often tracing is paused to empty a sink that needs it, in nanoseconds. UINT64_MAX is never. */
    uint64_t flush_period;

    const char *build_id_cache; /* where the vdso is copied to */
    const char *recorder;       /* its name and version, and its command line up to NULL, for the file */
    const char *const *command_line;
    const char *root; /* see pmu/system.h */
};

struct recorder_summary {
    const char *protocol;
    uint64_t file_size, trace_size;
    uint64_t losses;       /* how often the kernel had to drop trace */
    uint64_t lost_records; /* of threads and mappings */
    uint64_t snapshots, trigger_hits, flushes;
    struct buffer warnings; /* the caller frees them */
};

struct recorder *recorder_open(const struct recorder_options *options, struct error *error);

/* They may be repeated. The first start of a held process takes effect at its exec. */
bool recorder_start(struct recorder *recorder, struct error *error);
bool recorder_stop(struct recorder *recorder, struct error *error);

/* Sleeps until a drain is due, `descriptor` (unless -1) can be read, or `nanoseconds` have passed. */
void recorder_wait(struct recorder *recorder, int descriptor, uint64_t nanoseconds);

/* Moves what the rings hold into the file, restarts tracing where it was lost, and acts on the trigger. */
bool recorder_drain(struct recorder *recorder, struct error *error);

/* Saves the trace that has come since the last snapshot, as far as the rings still hold it. */
bool recorder_snapshot(struct recorder *recorder, struct error *error);

/* Looks for the trigger's function again, as a drain does after new mappings. */
bool recorder_arm_trigger(struct recorder *recorder, bool *is_armed, struct error *error);

/* Whether recorder_wait has seen the last traced thread end. */
bool recorder_has_ended(const struct recorder *recorder);

/* Stops, takes a last snapshot unless the trigger was hit, and finishes the file. The recorder is freed and
 * the summary is set even if this fails. */
bool recorder_close(struct recorder *recorder, struct recorder_summary *summary, struct error *error);

/* Frees the recorder, removes its file, and puts back the one that it replaced. */
void recorder_abandon(struct recorder *recorder);

/* The clock of recorder_wait, in nanoseconds. */
uint64_t recorder_now(void);
