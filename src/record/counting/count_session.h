/* Runs one count in the foreground, as the command does. It starts the program if there is one, and counts
 * until that ends. With no program, it counts until the threads that it watches end or the user presses
 * Ctrl-C.
 *
 * Like a recording's session (record/session.h), it takes over the signals of the whole process. */
#pragma once

#include "record/child.h"
#include "record/counting/metric_counters.h"
#include "record/target.h"

#include <sys/resource.h>

/* The caller sets the first three fields, and zeroes the rest. */
struct count_session {
    struct record_options options; /* only the command, and those that choose the target */
    struct metric_counters *metrics;
    uint64_t interval; /* between readings, in nanoseconds; 0 for one reading at the end */

    struct child child; /* its pid is 0 if there is no program */
    uint64_t start;
    uint64_t passed; /* from the start until the last reading */
    bool is_over, was_interrupted;
    struct rlimit old_file_limit;
};

/* If either of these fails, the program is gone. */
bool count_session_start(struct count_session *session, struct error *error);

/* Waits for the end of the interval or of the count, reads the counters and evaluates the metrics. */
bool count_session_read(struct count_session *session, struct error *error);
