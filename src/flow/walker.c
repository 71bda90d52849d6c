#include "flow/walker.h"

#include "flow/walk.h"

static uint32_t make_node(struct graph *graph, uint32_t flags, struct held held)
{
    return flags & NODE_HOLDS ? runs_hold(&graph->runs, held) | flags : held.block << NODE_SHIFT | flags;
}

/* The block for an address, or the one that stands for `state` if that is no code. */
static uint32_t block_in(struct blocks *blocks, const struct space *space, struct saved_block saved,
                         unsigned state)
{
    uint16_t domain = blocks_domain(blocks, space, (enum isa)saved.isa);
    if (state >= BLOCK_OFF)
        return state == BLOCK_OFF ? blocks->domains[domain].off : blocks->domains[domain].lost;
    return blocks_at(blocks, domain, saved.address | (saved.isa == ISA_T32));
}

static struct saved_block saved_block(const struct blocks *blocks, uint32_t id)
{
    return (struct saved_block){blocks->all[id].address, blocks_domain_of(blocks, id)->isa};
}

void walker_start(struct walker *walker, struct graph *graph, const struct space *space, enum isa isa)
{
    walker->graph = graph;
    walker->node = block_in(&graph->blocks, space, (struct saved_block){.isa = isa}, BLOCK_OFF)
                       << NODE_SHIFT |
                   NODE_READS_STEP;
    walker_forget_calls(walker);
}

void walker_save(const struct walker *walker, struct walker_state *state)
{
    const struct blocks *blocks = &walker->graph->blocks;
    uint32_t block = walker_block(walker);
    memset(state, 0, sizeof *state);
    state->space = blocks_domain_of(blocks, block)->space;
    state->place = saved_block(blocks, block);
    if (walker->node & NODE_HOLDS)
        state->held = walker->graph->runs.held[walker->node >> NODE_SHIFT];
    state->held.block = block_is_code(&blocks->all[block]) ? BLOCK_UNDECODED : blocks->all[block].state;
    if (state->held.block != BLOCK_UNDECODED && isa_is_aarch32((enum isa)state->place.isa))
        state->place.isa = ISA_A32; /* the next address says which */
    state->node_flags = walker->node & (uint32_t)low_bits(NODE_SHIFT);
    state->depth = (uint32_t)(walker->top - walker->stack);
    for (uint32_t i = 0; i < state->depth + walker_must_pop(walker); i++)
        state->stack[i] =
            walker->stack[i] ? saved_block(blocks, walker->stack[i]) : (struct saved_block){.isa = ISA_COUNT};
}

void walker_restore(struct walker *walker, struct graph *graph, const struct walker_state *state)
{
    struct held held = state->held;
    held.block = block_in(&graph->blocks, state->space, state->place, state->held.block);
    if (state->node_flags & (NODE_AWAITS | NODE_HOLDS) &&
        graph->blocks.all[held.block].state == BLOCK_UNDECODED)
        blocks_decode(&graph->blocks, held.block, graph->rules.block_enders);
    walker->graph = graph;
    walker_forget_calls(walker);
    walker->node = make_node(graph, state->node_flags, held);
    walker->top = walker->stack + state->depth;
    for (uint32_t i = 0; i < state->depth + walker_must_pop(walker); i++)
        walker->stack[i] =
            state->stack[i].isa == ISA_COUNT ? 0 : block_in(&graph->blocks, state->space, state->stack[i], 0);
}

void walker_move(struct walker *walker, const struct space *space, enum isa isa)
{
    struct blocks *blocks = &walker->graph->blocks;
    uint32_t block = walker_block(walker);
    struct saved_block place = {blocks->all[block].address, isa};
    walker->node = block_in(blocks, space, place, blocks->all[block].state) << NODE_SHIFT | NODE_READS_STEP;
}

bool walker_enter_space(struct walker *walker, const struct space *space)
{
    struct blocks *blocks = &walker->graph->blocks;
    uint32_t block = walker_block(walker);
    struct domain *domain = blocks_domain_of(blocks, block);
    if (!walker_awaits_target(walker)) {
        walker_move(walker, space, domain->isa);
        return true;
    }
    uint64_t address = blocks->all[block].address;
    const struct mapping *old = domain_mapping(domain, address);
    struct mapping new;
    if (!old || !space_find(space, address, &new) || new.image != old->image ||
        mapping_offset_of(&new, address) != mapping_offset_of(old, address))
        return false;
    struct walker_state state;
    walker_save(walker, &state);
    state.space = space;
    walker_restore(walker, walker->graph, &state);
    return true;
}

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
    if (note->detail < STEP_NOTE && step_holds_address(note->address))
        return take_input(walker, step_make(STEP_NO_BITS, (enum step_op)note->detail, note->address));
    return take(walker, walk_note(walker->graph, walker->node, note));
}

/* The part of a walker that the counting loop keeps in registers. */
struct lane {
    const uint8_t *step;
    uint32_t *top;
    uint32_t node;
};

/* Whether to pop is close to random, so nothing here branches on it. */
static ALWAYS_INLINE struct run *take_known(struct lane *lane, struct run *all, struct index index)
{
    uint64_t step = load64(lane->step), popped = *lane->top;
    uint32_t step_size = lane->node & NODE_READS_STEP;
    __asm__("" : "+r"(step), "+r"(popped)); /* loads both, which makes the choice a conditional move */
    struct run *run = runs_find_in(all, index, lane->node, step_size ? step : popped);
    if (UNLIKELY(!run))
        return NULL;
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

size_t walker_collect_known_runs(struct walker *walker, uint32_t *numbers, size_t max)
{
    struct run *all = walker->graph->runs.all;
    struct index index = walker->graph->runs.index;
    struct lane lane = lane_of(walker);
    size_t count = 0;
    for (const struct run *run; count < max && (run = take_known(&lane, all, index));)
        numbers[count++] = (uint32_t)(run - all);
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
            struct run *run = take_known(&lanes[i], all, index);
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

static ALWAYS_INLINE unsigned count_on_any_lanes(struct walker *const walkers[], unsigned count)
{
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
