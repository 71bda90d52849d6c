/* A trigger takes a snapshot whenever a certain function runs. It is a hardware breakpoint, opened as a perf
 * event whose samples wake the recorder. With a threshold, there is a further one at each address that the
 * function is seen to return to (timed_calls.h).
 *
 * A function in a process has an address only once its file is mapped. So each process waits in a list, and
 * is searched again whenever its mappings may have changed. */
#pragma once

#include "base/map.h"
#include "record/evlist.h"
#include "record/trigger/timed_calls.h"
#include "record/trigger/trigger_spec.h"

struct trigger {
    struct trigger_spec spec;
    pid_list waiting;    /* the processes in which it has not been found */
    struct map searched; /* the mappings that need not be searched again */
    struct evsel evsel;
    uint64_t hits;

    struct timed_calls calls;
    struct evsel returns;
    struct map return_sites;  /* by process and address: whether a breakpoint has been tried there */
    uint64_t unwatched_sites; /* for which no breakpoint was left */
};

/* `text` is as in trigger_spec.h. If no process was named, or user mode is not traced, the function is the
 * kernel's and the trigger is armed at once. The trigger must be closed even if this fails. */
bool trigger_open(struct trigger *trigger, const char *text, const struct evlist *evlist,
                  struct error *error);
void trigger_close(struct trigger *trigger);

/* Sets the breakpoint in each waiting process that has mapped the function by now. */
bool trigger_arm(struct trigger *trigger, const struct evlist *evlist, struct error *error);

/* Whether the event id in a record is one of the trigger's. */
bool trigger_owns(const struct trigger *trigger, uint64_t event_id);

/* Takes a sample of one of those. The hits are up to date once the round is finished. */
void trigger_take_sample(struct trigger *trigger, struct cursor sample);
bool trigger_finish_round(struct trigger *trigger, const struct evlist *evlist, struct error *error);
