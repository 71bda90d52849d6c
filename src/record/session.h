/* Runs a recording in the foreground, as the command does. A session starts the program if there is
 * one, and opens the events on it before its first instruction runs. It then drives the recorder until the
 * program ends, the time is up, or the user presses Ctrl-C. SIGUSR2 takes a snapshot, as in perf.
 *
 * A session takes over the signals of the whole process, so the library does not use it. */
#pragma once

#include "record/child.h"
#include "record/counting/counters.h"
#include "record/recorder.h"

#include <sys/resource.h>

/* The caller sets the first three fields, and zeroes the rest. */
struct session {
    struct record_options options;
    struct counters *counters; /* what is counted beside the trace */
    uint64_t duration;         /* in nanoseconds, or UINT64_MAX */

    struct child child; /* its pid is 0 if there is no program */
    struct recorder *recorder;
    int signals; /* a signalfd, so that a signal ends the recorder's sleep */
};

/* Starts tracing, and the program. If this fails, nothing is left to clean up. */
bool session_start(struct session *session, struct error *error);

/* Records until the end, and finishes the file. The program may still be running afterwards. */
bool session_record(struct session *session, struct record_result *result, struct error *error);

/* Waits for the program, if any. The child's status is then what the command should exit with. */
void session_wait(struct session *session);

/* An event has a descriptor for each thread on each CPU, which soon exceeds the usual limit of 1,024. This
 * raises the limit, and returns the old one. */
struct rlimit allow_many_open_files(void);
