#include "capture/epochs.h"

/* A space sinks when it has more mappings than these, and more than the square root of its base's. Adding one
 * moves those after it, which is much cheaper than a copy that is kept. */
enum { FEW_TO_COPY = 64, FEW_TO_MOVE = 1024, MOVE_DISCOUNT = 8 };
enum { SPACE_COST = 128, LOOK_UP_COST = 8 };

static struct space *add_space(struct space_pool *pool, size_t room, struct error *error)
{
    if (!budget_spend(&pool->budget, SPACE_COST + room * sizeof(struct mapping), error))
        return NULL;
    struct space *space = calloc(1, sizeof *space);
    if (!space || !VEC_PUSH(&pool->all, space)) {
        free(space);
        space = NULL;
    }
    return (space && VEC_RESERVE(&space->mappings, MAX(room, 1))) || FAIL_MEMORY(error) ? space : NULL;
}

static size_t base_count(const struct space *space)
{
    return space->beneath ? space->beneath->mappings.count : 0;
}

/* Adds what shows of the base from `*from` to `to`. `*next` is its first mapping that may still show. */
static void add_from_base(struct space *flat, const struct space *space, size_t *next, uint64_t from,
                          uint64_t to)
{
    for (; *next < base_count(space); ++*next) {
        const struct mapping *old = &space->beneath->mappings.items[*next];
        if (MAX(old->start, from) < MIN(old->end, to))
            flat->mappings.items[flat->mappings.count++] =
                mapping_part(old, MAX(old->start, from), MIN(old->end, to));
        if (old->end > to)
            break;
    }
}

static bool sink(struct space_pool *pool, struct process *process, struct error *error)
{
    struct space *space = process_latest_space(process);
    struct space *flat = add_space(pool, 2 * space->mappings.count + base_count(space), error);
    if (!flat)
        return false;
    size_t next = 0;
    uint64_t from = 0;
    VEC_EACH (mapping, &space->mappings) {
        add_from_base(flat, space, &next, from, mapping->start);
        flat->mappings.items[flat->mappings.count++] = *mapping;
        from = mapping->end;
    }
    add_from_base(flat, space, &next, from, UINT64_MAX);
    if (process->own_base) {
        pool->budget.spent -= process->own_base->mappings.count * sizeof(struct mapping);
        space_free(process->own_base);
    }
    space_free(space);
    space->beneath = process->own_base = flat;
    return true;
}

static bool is_crowded(const struct space *space, size_t few, size_t discount)
{
    size_t count = space->mappings.count;
    return count > few && count * count > discount * base_count(space);
}

bool process_add_epoch(struct space_pool *pool, struct process *process, uint64_t from,
                       struct process *origin, struct error *error)
{
    const struct space *old = origin ? process_latest_space(origin) : &(struct space){0};
    if (is_crowded(old, FEW_TO_COPY, 1) && !sink(pool, origin, error))
        return false;
    struct space *space = add_space(pool, old->mappings.count, error);
    if (!space)
        return false;
    space->beneath = old->beneath;
    VEC_EACH (mapping, &old->mappings)
        space->mappings.items[space->mappings.count++] = *mapping;
    process->own_base = NULL;
    if (origin)
        origin->own_base = NULL;
    return VEC_PUSH(&process->epochs, (struct epoch){from, space}) || FAIL_MEMORY(error);
}

/* A jitdump only tells what anonymous memory held, so neither replaces the other. */
static bool replaces(const struct mapping *new, const struct mapping *old)
{
    if (new->image == old->image)
        return mapping_offset_of(old, new->start) != new->offset;
    return new->image->kind != IMAGE_JIT || old->image->kind != IMAGE_ANONYMOUS;
}

static bool map_whole(struct space_pool *pool, struct process *process, uint64_t time, struct mapping mapping,
                      const struct image **replaced, struct error *error)
{
    bool needs_epoch = false;
    struct mapping old = {.end = mapping.start};
    while (space_next(process_latest_space(process), old.end, &old) && old.start < mapping.end) {
        pool->budget.spent += LOOK_UP_COST;
        if (time == VEC_LAST(&process->epochs)->from || !replaces(&mapping, &old))
            continue;
        needs_epoch = true;
        /* A loader maps a whole file, and then its segments over that, before any of it runs. */
        if (old.image->kind == IMAGE_JIT ||
            (old.image != mapping.image && old.image->kind != IMAGE_ANONYMOUS))
            *replaced = old.image;
    }
    return budget_spend(&pool->budget, LOOK_UP_COST, error) &&
           (!needs_epoch || process_add_epoch(pool, process, time, process, error)) &&
           (!is_crowded(process_latest_space(process), FEW_TO_MOVE, MOVE_DISCOUNT) ||
            sink(pool, process, error)) &&
           space_map(process_latest_space(process), mapping, error);
}

bool process_map(struct space_pool *pool, struct process *process, uint64_t time, struct mapping mapping,
                 const struct image **replaced, struct error *error)
{
    *replaced = NULL;
    struct mapping old = {.end = mapping.start};
    while (mapping.image->kind == IMAGE_ANONYMOUS &&
           space_next(process_latest_space(process), old.end, &old) && old.start < mapping.end) {
        if (!budget_spend(&pool->budget, LOOK_UP_COST, error))
            return false;
        if (old.image->kind != IMAGE_JIT)
            continue;
        if (old.start > mapping.start &&
            !map_whole(pool, process, time, mapping_part(&mapping, mapping.start, old.start), replaced,
                       error))
            return false;
        mapping = mapping_part(&mapping, old.end, mapping.end);
    }
    return mapping.start >= mapping.end || map_whole(pool, process, time, mapping, replaced, error);
}

void space_pool_free(struct space_pool *pool)
{
    VEC_EACH (space, &pool->all) {
        space_free(*space);
        free(*space);
    }
    VEC_FREE(&pool->all);
}
