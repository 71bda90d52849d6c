/* Times the calls of a trigger's function from the samples of hardware breakpoints (trigger.h).
 *
 * A sample at the function's entry gives the stack pointer and the return address. A second breakpoint at
 * that address gives the call's end. The two are paired by the thread, the stack pointer and the address, so
 * recursion, tail calls and exceptions need no care. A uprobe would be simpler, but it runs copied code and
 * changes the return address, and the trace of the very call that is wanted would not decode. */
#pragma once

#include "base/cursor.h"
#include "base/map.h"
#include "base/vec.h"

#include <linux/perf_event.h>

struct call_sample {
    uint64_t time;
    int32_t pid, tid;
    uint64_t stack; /* the stack pointer in the caller */
    uint64_t return_address;
    bool is_entry;
};

struct timed_calls {
    VEC(struct call_sample) samples; /* since the last round */
    struct map start_times; /* by thread, stack pointer and return address; 0 once the call has returned */
    bool failed;
};

/* Makes a breakpoint's samples hold what is needed. */
void timed_calls_configure(struct perf_event_attr *attr);

void timed_calls_add_sample(struct timed_calls *calls, struct cursor in, bool is_entry);

/* Pairs the round's samples, which the caller then removes. Returns how many calls took over `threshold`. */
uint64_t timed_calls_count_slow(struct timed_calls *calls, uint64_t threshold);

/* Forgets the open calls, because their ends may have been lost. */
void timed_calls_forget(struct timed_calls *calls);
void timed_calls_free(struct timed_calls *calls);
