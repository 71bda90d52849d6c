/* A hardware breakpoint on a function, whose samples wake the recorder. A function of a process has an
 * address only once its file is mapped, so arming is tried again whenever the mappings may have changed. */
#pragma once

#include "base/map.h"
#include "record/taps.h"

struct trigger {
    char *function;   /* NULL if there is no trigger */
    const char *file; /* a path, or the start of a file's name; NULL for any */
    uint64_t place;   /* among the functions of that name, or 0 */
    pid_list waiting; /* the processes in which it has not been found */
    struct map searched;
    struct tap_event event;
};

/* `text` is FUNCTION[#n][@FILE]. It is the kernel's if no process was named or user mode is not traced, and
 * is then armed at once. The trigger must be closed even if this fails. */
bool trigger_open(struct trigger *trigger, const char *text, const struct scope *scope,
                  const struct taps *taps, const char *root, struct error *error);
void trigger_close(struct trigger *trigger);

/* Arms it in each waiting process that has the function by now. */
bool trigger_arm(struct trigger *trigger, const struct taps *taps, struct error *error);

bool trigger_owns(const struct trigger *trigger, uint64_t event_id);
