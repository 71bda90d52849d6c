/* Records a hardware trace into a perf.data, as `perf record` does.
 *
 * Opening a recorder opens the perf events (evlist.h), and begins the file with what the kernel will not
 * report by itself (synthesize.h). From then on the kernel fills the ring buffers, and each drain moves their
 * content into the file. After any drain the file can be decoded, so a recorder that is killed loses only
 * what came later.
 *
 * The recorder has no thread and handles no signal. Its owner calls recorder_wait and recorder_drain in turn,
 * and decides when to start, stop and take a snapshot. The owner is session.h for the command, and
 * api/recorder.c for the library. */
#pragma once

#include "record/recording.h"

struct recorder;

/* The options are not used after this returns. */
struct recorder *recorder_open(const struct record_options *options, struct error *error);

/* Tracing may be started and stopped many times, and the file notes each pause. For a workload, the first
 * start takes effect at its exec. */
bool recorder_start(struct recorder *recorder, struct error *error);
bool recorder_stop(struct recorder *recorder, struct error *error);

/* Sleeps until a drain is due, `descriptor` (unless it is -1) is readable, or `nanoseconds` have passed.
 * Returns false if every traced thread has ended, or the last snapshot that is allowed has been taken. */
bool recorder_wait(struct recorder *recorder, int descriptor, uint64_t nanoseconds);

/* Empties the ring buffers into the file, restarts tracing where it has stalled, opens and closes windows,
 * and acts on the trigger. */
bool recorder_drain(struct recorder *recorder, struct error *error);

/* In snapshot mode, saves the trace since the last snapshot, as far as the ring buffers still hold it. */
bool recorder_snapshot(struct recorder *recorder, struct error *error);

/* Searches for the trigger's function again. A drain does this by itself when it sees new mappings. */
bool recorder_arm_trigger(struct recorder *recorder, bool *is_armed, struct error *error);

/* Has the file say how a process ended. */
bool recorder_add_ending(struct recorder *recorder, struct ending ending, struct error *error);

/* Stops, takes a last snapshot unless the trigger was hit, and finishes the file. Even if this fails, the
 * recorder is freed and the result is set. */
bool recorder_close(struct recorder *recorder, struct record_result *result, struct error *error);

/* Frees the recorder, removes its file, and restores the file that it replaced. */
void recorder_abandon(struct recorder *recorder);

/* Appends the report of `record --check` (check.c). Returns whether a program can be traced on hardware. */
bool recorder_check(struct buffer *out);
