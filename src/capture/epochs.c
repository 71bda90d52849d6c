#include "capture/epochs.h"

enum { SMALL_SPACE = 64 };

bool process_add_epoch(struct process *process, uint64_t from, const struct space *origin)
{
    struct error ignored;
    struct space *space = calloc(1, sizeof *space);
    if (!space || !VEC_PUSH(&process->epochs, (struct epoch){from, space})) {
        free(space);
        return false;
    }
    return !origin || space_copy(space, origin, &ignored);
}

static bool continue_in_new_epoch(struct process *process, uint64_t from)
{
    struct error ignored;
    const struct space *old = process_latest_space(process), *base = old->beneath;
    size_t count = old->mappings.count;
    if (count <= SMALL_SPACE || (base && count * count <= base->mappings.count))
        return process_add_epoch(process, from, old);
    if (!process_add_epoch(process, from, base))
        return false;
    struct space *space = process_latest_space(process);
    space->beneath = base ? NULL : old;
    return !base || space_overlay(space, old, &ignored);
}

/* A jitdump only tells what anonymous memory held, so neither replaces the other. */
static bool replaces(const struct mapping *new, const struct mapping *old)
{
    if (new->image == old->image)
        return mapping_offset_of(old, new->start) != new->offset;
    return new->image->kind != IMAGE_JIT || old->image->kind != IMAGE_ANONYMOUS;
}

static bool map_whole(struct process *process, uint64_t time, struct mapping mapping,
                      const struct image **replaced)
{
    struct error ignored;
    bool needs_epoch = false;
    struct mapping old = {.end = mapping.start};
    while (space_next(process_latest_space(process), old.end, &old) && old.start < mapping.end) {
        if (time == VEC_LAST(&process->epochs)->from || !replaces(&mapping, &old))
            continue;
        needs_epoch = true;
        /* A loader maps a whole file, and then its segments over that, before any of it runs. */
        if (old.image->kind == IMAGE_JIT ||
            (old.image != mapping.image && old.image->kind != IMAGE_ANONYMOUS))
            *replaced = old.image;
    }
    return (!needs_epoch || continue_in_new_epoch(process, time)) &&
           space_map(process_latest_space(process), mapping, &ignored);
}

bool process_map(struct process *process, uint64_t time, struct mapping mapping,
                 const struct image **replaced)
{
    *replaced = NULL;
    struct mapping old = {.end = mapping.start};
    while (mapping.image->kind == IMAGE_ANONYMOUS &&
           space_next(process_latest_space(process), old.end, &old) && old.start < mapping.end) {
        if (old.image->kind != IMAGE_JIT)
            continue;
        if (old.start > mapping.start &&
            !map_whole(process, time, mapping_part(&mapping, mapping.start, old.start), replaced))
            return false;
        mapping = mapping_part(&mapping, old.end, mapping.end);
    }
    return mapping.start >= mapping.end || map_whole(process, time, mapping, replaced);
}

void process_free(struct process *process)
{
    VEC_EACH (epoch, &process->epochs) {
        space_free(epoch->space);
        free(epoch->space);
    }
    VEC_FREE(&process->epochs);
}
