/* The side of `unspool record` that runs a hardware recording: its options, the program and the signals. */
#pragma once

#include "cli/command.h"
#include "cli/counted_events.h"
#include "record/recorder.h"
#include "record/recording.h"

struct hardware_options {
    id_vector pids, tids;
    word_list filters;
    const char *cpus, *ring_sizes, *duration, *flush_period, *trigger;
    bool all_cpus, per_thread, snapshot, kcore, no_cache;
};

/* One of the options that only hardware can honour, if any was given; otherwise NULL. */
const char *hardware_option_given(const struct hardware_options *given);

/* Whether they say what to trace, so that no program is needed. */
bool hardware_has_target(const struct hardware_options *given);

/* What any source of trace has to say at the end. */
void tell_warnings(const struct buffer *warnings);

/* Returns the exit status. */
int record_on_hardware(const struct hardware_options *given, const struct record_request *request,
                       struct counted_events *events, bool is_quiet, struct error *error);
