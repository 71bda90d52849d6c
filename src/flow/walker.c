#include "flow/walker.h"

#include "flow/path.h"
#include "flow/walk.h"

uint64_t walker_bring_in_bounds(struct walker *walker, uint64_t depth)
{
    enum { KEPT = WALKER_STACK_DEPTH / 2 };
    if ((int64_t)depth < 0)
        return walker->stack[0] = 0;
    memmove(walker->stack, walker->stack + depth - KEPT, KEPT * sizeof *walker->stack);
    return KEPT;
}

static const struct run *follow(struct walker *walker, const struct run *run)
{
    walker->node = run_next_node(run);
    walker->depth = walker_apply_to_stack(walker, walker->depth, run);
    if (LIKELY(run_is_regular(run)))
        return run;
    for (const uint32_t *word = path_of(walker->graph, run->number); *word; word = path_next(word)) {
        if (path_kind(*word) == PATH_GAP)
            walker_forget_calls(walker);
        if (path_kind(*word) == PATH_PUSH)
            walker->stack[walker->depth++] = *word >> PATH_SHIFT;
        if (walker->depth == WALKER_STACK_DEPTH)
            walker->depth = walker_bring_in_bounds(walker, walker->depth);
    }
    return run;
}

const struct run *walker_find_run(const struct walker *walker)
{
    return run_table_find(&walker->graph->runs.table, walker->node, walker_next_input(walker));
}

const struct run *walker_make_run(const struct walker *walker)
{
    return walk_input(walker->graph, walker->node, walker_next_input(walker));
}

void walker_take(struct walker *walker, const struct run *run)
{
    walker->step = walker_step_after(walker->node, walker->step);
    follow(walker, run);
}

static const struct run *run_for(const struct walker *walker, uint64_t input)
{
    const struct run *run = run_table_find(&walker->graph->runs.table, walker->node, input);
    return run ? run : walk_input(walker->graph, walker->node, input);
}

const struct run *walker_advance(struct walker *walker)
{
    const struct run *run = run_for(walker, walker_next_input(walker));
    walker_take(walker, run);
    return run;
}

const struct run *walker_advance_by_note(struct walker *walker, const struct note *note)
{
    struct note viewed = *note;
    if (walker->lens)
        viewed.address = lens_view(walker->lens, rules_unpack_address(&walker->graph->rules, note->address));
    if (viewed.detail < STEP_NOTE && step_holds_address(viewed.address))
        return follow(walker,
                      run_for(walker, step_make(STEP_NO_BITS, (enum step_op)viewed.detail, viewed.address)));
    return follow(walker, walk_note(walker->graph, walker->node, &viewed));
}

/* The number of a regular run, which is then in `chained`; 0 if there is none. */
static ALWAYS_INLINE uint32_t find_chained(struct runs *runs, uint32_t node, uint64_t input)
{
    const struct run *run = run_table_home(&runs->table, node, input);
    if (!run_has_key(run, node, input) && !(run_table_find(&runs->table, node, input) && run_is_regular(run)))
        return 0;
    struct run *copy = &runs->chained[run->number];
    if (UNLIKELY(!copy->node)) {
        *copy = *run;
        copy->number = 0;
        runs->chained_end = MAX(runs->chained_end, run->number + 1);
    }
    return run->number;
}

/* A lone walker would wait for each look-up in turn. Guessing the next run lets the CPU go ahead. */
size_t walker_collect_known_runs(struct walker *walker, uint32_t *numbers, size_t max)
{
    struct runs *runs = &walker->graph->runs;
    struct run *chained = runs->chained;
    const uint64_t *step = walker->step;
    uint64_t depth = walker->depth;
    uint32_t node = walker->node;
    size_t count = 0;
    for (uint32_t first = 0, *guess = &first; count < max; count++) {
        uint64_t input = walker_input_at(node, step, walker->stack[depth]);
        uint32_t number = *guess;
        if (UNLIKELY((chained[number].input ^ input) | (chained[number].node ^ node))) {
            if (!(number = find_chained(runs, node, input)))
                break;
            *guess = number;
        }
        struct run *run = &chained[number];
        numbers[count] = number;
        guess = &run->number;
        step = walker_step_after(node, step);
        node = run_next_node(run);
        depth = walker_apply_to_stack(walker, depth, run);
    }
    walker->step = step;
    walker->depth = depth;
    walker->node = node;
    return count;
}
