#include "emulate/deadlock.h"

#include "record/proc_maps.h"
#include "record/target.h"

/* The sightings are counted, because time also passes while the recorder itself is stopped. */
enum { LOOK_PERIOD = 500000000, SIGHTINGS_NEEDED = 6 };

/* Returns the address of the futex in which a thread sleeps, or 0. */
static uint64_t futex_of(pid_t tid)
{
    AUTO_FREE char *call = process_read_file(tid, "syscall");
    char *arguments;
    return call && strtol(call, &arguments, 10) == SYS_futex && thread_is_asleep(tid)
               ? strtoull(arguments, NULL, 16)
               : 0;
}

/* QEMU's locks are on its heap, or in the data that follows its code or a library's. The guest's code is
 * never mapped as executable, and its heap is not the kernel's. */
static bool belongs_to_qemu(pid_t tid, uint64_t address)
{
    AUTO_FREE char *maps = process_read_file(tid, "maps");
    struct process_mapping mapping, previous = {.path = ""};
    bool follows_code = false;
    for (char *rest = maps, *line; (line = strsep(&rest, "\n")) && proc_maps_parse(line, &mapping);
         previous = mapping) {
        bool is_anonymous = strcmp(mapping.path, "//anon") == 0;
        bool continues_file = is_anonymous != (strcmp(mapping.path, previous.path) == 0);
        follows_code = is_anonymous ? follows_code && continues_file && mapping.start == previous.end
                                    : (follows_code && continues_file) || mapping.is_executable;
        if (address >= mapping.start && address < mapping.end)
            return follows_code || strcmp(mapping.path, "[heap]") == 0;
    }
    return false;
}

static bool waits_for_qemus_lock(const struct ring *ring)
{
    uint64_t futex = ring->activity == ACTIVITY_FUTEX ? 0 : futex_of(ring->tid);
    return futex && (ring->activity != ACTIVITY_UNKNOWN_CALL || belongs_to_qemu(ring->tid, futex));
}

bool deadlock_is_found(struct deadlock_watch *watch, const struct ring *ring, uint64_t now)
{
    if (!ring->is_fork_of_threads || now < watch->next_look)
        return false;
    uint64_t position = ring->position.both;
    bool is_stuck = position == watch->position && !ring->exec.path[0] && waits_for_qemus_lock(ring);
    *watch = (struct deadlock_watch){now + LOOK_PERIOD, position, is_stuck ? watch->sightings + 1 : 0};
    return watch->sightings == SIGHTINGS_NEEDED;
}
