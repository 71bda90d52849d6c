/* Puts a walker at real addresses, and reads them back. */
#include "flow/walker.h"

static void set_space(struct walker *walker, struct graph *graph, const struct space *space)
{
    static const struct run nowhere;
    walker->home = &nowhere;
    walker->misses_turn = false;
    walker->graph = graph;
    walker->space = space;
    walker->lens = graph->is_viewed ? views_lens(&graph->views, space) : NULL;
    graph->views.has_failed |= graph->is_viewed && !walker->lens;
}

/* The block for an address, or the one that stands for `state` if that is no code. */
static uint32_t block_for(struct walker *walker, struct saved_block saved, unsigned state)
{
    struct graph *graph = walker->graph;
    uint64_t address = saved.address | (saved.isa == ISA_T32);
    const struct space *space = walker->space;
    if (walker->lens) {
        uint64_t viewed = state >= BLOCK_OFF ? 0 : lens_view(walker->lens, address);
        space = views_at(&graph->views, viewed)->space;
        address = view_address(views_at(&graph->views, viewed), viewed);
    }
    uint16_t domain = blocks_domain(&graph->blocks, space, (enum isa)saved.isa);
    if (state >= BLOCK_OFF)
        return state == BLOCK_OFF ? graph->blocks.domains[domain].off : graph->blocks.domains[domain].lost;
    return blocks_at(&graph->blocks, domain, address);
}

uint64_t walker_address_of(const struct walker *walker, uint32_t id)
{
    const struct blocks *blocks = &walker->graph->blocks;
    const struct block *block = &blocks->all[id];
    return walker->lens && block_is_code(block)
               ? lens_real_address(walker->lens, blocks_domain_of(blocks, id)->space, block->address)
               : block->address;
}

static struct saved_block saved_block(const struct walker *walker, uint32_t id)
{
    return (struct saved_block){walker_address_of(walker, id),
                                blocks_domain_of(&walker->graph->blocks, id)->isa};
}

void walker_start(struct walker *walker, struct graph *graph, const struct space *space, enum isa isa)
{
    set_space(walker, graph, space);
    walker->node =
        block_for(walker, (struct saved_block){.isa = isa}, BLOCK_OFF) << NODE_SHIFT | NODE_READS_STEP;
    walker_forget_calls(walker);
}

/* With the block that is about to be popped. */
static uint32_t used_depth(const struct walker_state *state)
{
    return state->depth + !(state->node_flags & NODE_READS_STEP);
}

void walker_save(const struct walker *walker, struct walker_state *state)
{
    memset(state, 0, sizeof *state);
    const struct block *block = &walker->graph->blocks.all[walker_block(walker)];
    state->space = walker->space;
    state->place = saved_block(walker, walker_block(walker));
    state->held =
        walker->node & NODE_HOLDS ? walker->graph->runs.held[walker->node >> NODE_SHIFT] : (struct held){0};
    if (walker->lens && state->held.op != STEP_BITS)
        state->held.address = lens_unview(walker->lens, state->held.address);
    state->held.block = block_is_code(block) ? BLOCK_UNDECODED : block->state;
    if (!block_is_code(block) && isa_is_aarch32((enum isa)state->place.isa))
        state->place.isa = ISA_A32; /* the next address says which */
    state->node_flags = walker->node & (uint32_t)low_bits(NODE_SHIFT);
    state->depth = (uint32_t)walker->depth;
    for (uint32_t i = 0; i < used_depth(state); i++)
        state->stack[i] =
            walker->stack[i] ? saved_block(walker, walker->stack[i]) : (struct saved_block){.isa = ISA_COUNT};
}

void walker_restore(struct walker *walker, struct graph *graph, const struct walker_state *state)
{
    struct held held = state->held;
    set_space(walker, graph, state->space);
    held.block = block_for(walker, state->place, state->held.block);
    if (walker->lens && held.op != STEP_BITS)
        held.address = lens_view(walker->lens, held.address);
    if (state->node_flags & (NODE_AWAITS | NODE_HOLDS) &&
        graph->blocks.all[held.block].state == BLOCK_UNDECODED)
        blocks_decode(&graph->blocks, held.block, graph->rules.block_enders);
    walker->node =
        (state->node_flags & NODE_HOLDS ? runs_hold(&graph->runs, held) : held.block << NODE_SHIFT) |
        state->node_flags;
    walker->depth = state->depth;
    for (uint32_t i = 0; i < used_depth(state); i++)
        walker->stack[i] =
            state->stack[i].isa == ISA_COUNT ? 0 : block_for(walker, state->stack[i], BLOCK_UNDECODED);
}

void walker_change_isa(struct walker *walker, enum isa isa)
{
    uint32_t block = walker_block(walker);
    struct saved_block place = {walker_address_of(walker, block), isa};
    walker->node =
        block_for(walker, place, walker->graph->blocks.all[block].state) << NODE_SHIFT | NODE_READS_STEP;
}

static bool have_same_code(const struct space *a, const struct space *b, uint64_t address)
{
    struct mapping in_a, in_b;
    return space_find(a, address, &in_a) && space_find(b, address, &in_b) && in_a.image == in_b.image &&
           mapping_offset_of(&in_a, address) == mapping_offset_of(&in_b, address);
}

bool walker_enter_space(struct walker *walker, const struct space *space)
{
    struct walker_state state;
    walker_save(walker, &state);
    if (walker_awaits_target(walker) && !have_same_code(walker->space, space, state.place.address))
        return false;
    state.space = space;
    walker_restore(walker, walker->graph, &state);
    return true;
}
