/* What a perf.data says happened to threads while they were traced: context switches, samples of other
 * events, and planned pauses of the trace. All have the sideband's times.
 *
 * Switches and samples are only shown, so they stay in the file's order until a command wants them. Pauses
 * divide a thread's trace into windows, and its call stack goes on only within one. */
#pragma once

#include "capture/sideband.h"

struct context_switch {
    uint64_t time;
    int32_t pid, tid, cpu;
    bool is_out, is_preempted;
};

typedef VEC(struct context_switch) context_switches;

struct event_sample {
    uint64_t time, address, period;
    int32_t tid, cpu; /* or -1 */
    uint32_t event;   /* an index in `event_names` */
    enum { SAMPLE_PLAIN, SAMPLE_PAUSES, SAMPLE_RESUMES } action;
    bool is_of_guest;
};

/* The trace misses what a thread did for some while after this time. */
struct trace_pause {
    uint64_t thread; /* 1 more than its id, or 0 for all threads */
    uint64_t time;
};

/* How a decoder can tell where in the trace the pauses are. */
enum pause_placing {
    PAUSES_BY_TIME,       /* this is also the value if there are none */
    PAUSES_BY_AUX_RECORD, /* the trace has no clock, but each pause lies between two AUX records */
    PAUSES_UNPLACED,      /* it cannot, so a new window begins wherever tracing starts again */
};

struct thread_events {
    context_switches switches;
    VEC(struct event_sample) samples;
    VEC(const char *) event_names;
    VEC(struct trace_pause) pauses; /* sorted, once it is finished */
    enum pause_placing pause_placing;
};

/* The kernel keeps the paused state with each of the trace's perf events. There is one for each of these. */
enum pause_scope { PAUSES_THREAD, PAUSES_CPU, PAUSES_THREAD_ON_CPU };

/* Adds the pauses that samples made, and sorts all. A thread that comes to a CPU on which its trace is paused
 * gets a pause too. False if memory ran out. */
bool thread_events_finish(struct thread_events *events, enum pause_scope scope, bool starts_paused);
void thread_events_free(struct thread_events *events);

/* Fills an empty list with the switches in order of time. False if memory ran out. */
bool thread_events_sort_switches(const struct thread_events *events, context_switches *sorted);

/* Numbers the window that a thread is in at a time, from 1, and narrows the thread's period to that. The
 * upper half of the number counts the pauses of all threads. */
uint64_t thread_events_window(const struct thread_events *events, struct running_thread *thread,
                              uint64_t time);
