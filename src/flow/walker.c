#include "flow/walker.h"

#include "flow/walk.h"

/* The stack is aligned so that one bit of the address tells. */
static bool stack_is_out_of_bounds(const uint32_t *top)
{
    return !((uintptr_t)top & WALKER_STACK_SIZE);
}

static NEVER_INLINE uint32_t *bring_stack_in_bounds(uint32_t *top)
{
    if ((uintptr_t)(top + 1) & WALKER_STACK_SIZE) {
        top[1] = 0;
        return top + 1;
    }
    uint32_t *bottom = top - (uintptr_t)top % WALKER_STACK_SIZE / sizeof *top - WALKER_STACK_DEPTH;
    memmove(bottom, top - WALKER_STACK_DEPTH / 2, WALKER_STACK_SIZE / 2);
    return bottom + WALKER_STACK_DEPTH / 2;
}

/* Copies all of `pushes`, and the word after it, whatever the run pushes: that needs no branch. */
static ALWAYS_INLINE uint32_t *apply_to_stack(uint32_t *top, const struct run *run)
{
    int64_t change = run_depth_change(run);
    memcpy(top, run, offsetof(struct run, input));
    top += change;
    return UNLIKELY(stack_is_out_of_bounds(top)) ? bring_stack_in_bounds(top) : top;
}

static struct run *take(struct walker *walker, struct run *run)
{
    walker->node = run_next_node(run);
    walker->top = apply_to_stack(walker->top, run);
    if (LIKELY(run->node && !(run->node & NODE_IRREGULAR)))
        return run;
    for (const uint32_t *word = runs_path(&walker->graph->runs, run); *word; word = path_next(word)) {
        if (path_kind(*word) == PATH_GAP)
            walker_forget_calls(walker);
        if (path_kind(*word) == PATH_PUSH)
            *walker->top++ = *word >> PATH_SHIFT;
        if (stack_is_out_of_bounds(walker->top))
            walker->top = bring_stack_in_bounds(walker->top);
    }
    return run;
}

static struct run *take_input(struct walker *walker, uint64_t input)
{
    struct run *run = runs_find(&walker->graph->runs, walker->node, input);
    return take(walker, run ? run : walk_input(walker->graph, walker->node, input));
}

struct run *walker_advance(struct walker *walker)
{
    return take_input(walker, walker_must_pop(walker) ? *walker->top : *walker->step++);
}

struct run *walker_advance_by_note(struct walker *walker, const struct note *note)
{
    struct note viewed = *note;
    if (walker->lens)
        viewed.address =
            lens_view(walker->lens, walker->graph->rules.packs_addresses ? step_unpack_address(note->address)
                                                                         : note->address);
    if (viewed.detail < STEP_NOTE && step_holds_address(viewed.address))
        return take_input(walker, step_make(STEP_NO_BITS, (enum step_op)viewed.detail, viewed.address));
    return take(walker, walk_note(walker->graph, walker->node, &viewed));
}

/* The part of a walker that the counting loop keeps in registers. */
struct lane {
    const uint8_t *step;
    uint32_t *top;
    uint32_t node;
};

/* Whether to pop is close to random, so nothing here branches on it. */
static ALWAYS_INLINE struct run *take_known(struct lane *lane, struct run *all, struct index index,
                                            uint32_t *guess)
{
    uint64_t step = load64(lane->step), popped = *lane->top;
    uint32_t step_size = lane->node & NODE_READS_STEP;
    __asm__("" : "+r"(step), "+r"(popped)); /* loads both, which makes the choice a conditional move */
    uint64_t input = step_size ? step : popped;
    struct run *run = guess ? &all[*guess] : NULL;
    if (!guess || UNLIKELY((run->input ^ input) | (run->node ^ lane->node))) {
        run = runs_find_in(all, index, lane->node, input);
        if (UNLIKELY(!run))
            return NULL;
        if (guess)
            *guess = (uint32_t)(run - all);
    }
    lane->step += step_size;
    lane->node = run_next_node(run);
    lane->top = apply_to_stack(lane->top, run);
    return run;
}

static struct lane lane_of(const struct walker *walker)
{
    return (struct lane){(const uint8_t *)walker->step, walker->top, walker->node};
}

static void put_back(struct walker *walker, struct lane lane)
{
    walker->step = (const void *)lane.step;
    walker->top = lane.top;
    walker->node = lane.node;
}

/* A lone walker would wait for each look-up in turn. Guessing the next run lets the CPU go ahead. */
size_t walker_collect_known_runs(struct walker *walker, uint32_t *numbers, size_t max)
{
    struct run *all = walker->graph->runs.all;
    struct index index = walker->graph->runs.index;
    struct lane lane = lane_of(walker);
    size_t count = 0;
    uint32_t *successors = walker->graph->runs.successors, first = 0;
    for (uint32_t *guess = &first; count < max && take_known(&lane, all, index, guess); count++) {
        numbers[count] = *guess;
        guess = &successors[*guess];
    }
    put_back(walker, lane);
    return count;
}

static ALWAYS_INLINE unsigned count_on_lanes(struct walker *const walkers[], const unsigned count)
{
    struct run *all = walkers[0]->graph->runs.all;
    struct index index = walkers[0]->graph->runs.index;
    struct lane lanes[WALKER_LANES];
    unsigned stopped = count;
#pragma GCC unroll 8
    for (unsigned i = 0; i < count; i++)
        lanes[i] = lane_of(walkers[i]);
    while (stopped == count) {
#pragma GCC unroll 8
        for (unsigned i = 0; i < count; i++) {
            struct run *run = take_known(&lanes[i], all, index, NULL);
            if (!run) {
                stopped = i;
                break;
            }
            run->count++;
        }
    }
#pragma GCC unroll 8
    for (unsigned i = 0; i < count; i++)
        put_back(walkers[i], lanes[i]);
    return stopped;
}

/* Where every return has its address in the trace, no run touches the stack, and lanes need fewer registers.
 */
static ALWAYS_INLINE unsigned count_without_stacks(struct walker *const walkers[], const unsigned count)
{
    struct run *all = walkers[0]->graph->runs.all;
    struct index index = walkers[0]->graph->runs.index;
    const uint64_t *steps[WALKER_LANES];
    uint32_t nodes[WALKER_LANES];
    unsigned stopped = count;
#pragma GCC unroll 8
    for (unsigned i = 0; i < count; i++) {
        steps[i] = walkers[i]->step;
        nodes[i] = walkers[i]->node;
    }
    while (stopped == count) {
#pragma GCC unroll 8
        for (unsigned i = 0; i < count; i++) {
            struct run *run = runs_find_in(all, index, nodes[i], *steps[i]);
            if (UNLIKELY(!run)) {
                stopped = i;
                break;
            }
            run->count++;
            nodes[i] = run->exit;
            steps[i]++;
        }
    }
#pragma GCC unroll 8
    for (unsigned i = 0; i < count; i++) {
        walkers[i]->step = steps[i];
        walkers[i]->node = nodes[i];
    }
    return stopped;
}

static ALWAYS_INLINE unsigned count_on_any_lanes(struct walker *const walkers[], unsigned count)
{
    if (count == WALKER_LANES && walkers[0]->graph->rules.returns == RETURNS_TRACED)
        return count_without_stacks(walkers, WALKER_LANES);
    switch (count) {
    case 1: return count_on_lanes(walkers, 1);
    case 2: return count_on_lanes(walkers, 2);
    case 3: return count_on_lanes(walkers, 3);
    default: return count_on_lanes(walkers, WALKER_LANES);
    }
}

#ifdef HAVE_AVX2
/* For the shifts that come with it. */
TARGET_AVX2 static unsigned count_with_avx2(struct walker *const walkers[], unsigned count)
{
    return count_on_any_lanes(walkers, count);
}
#endif

unsigned walkers_count_known_runs(struct walker *const walkers[], unsigned count, enum simd simd)
{
#ifdef HAVE_AVX2
    if (simd == SIMD_AVX2)
        return count_with_avx2(walkers, count);
#endif
    (void)simd;
    return count_on_any_lanes(walkers, count);
}
