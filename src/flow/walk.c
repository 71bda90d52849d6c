#include "flow/walk.h"

enum {
    MAX_PUSHES = 128,   /* twice the deepest return stack in hardware */
    MAX_HELD_BITS = 48, /* a long TNT packet has 47 */
    INSNS_INDIRECT = INSNS_NEAR_INDIRECT | INSNS_FAR | 1 << INSN_SYSTEM_RETURN,
};

struct walk {
    struct graph *graph;
    struct blocks *blocks;
    const struct flow_rules *rules;

    uint32_t block; /* next to run or, if `awaits`, the one whose target is to come */
    bool awaits;
    bool needs_pop;

    uint64_t bits; /* the outcomes still to use, in the lowest `bit_count` */
    unsigned bit_count;
    bool in_long_packet; /* they are all from one */
    enum step_op op;     /* STEP_BITS once it is used */
    uint64_t address;
    uint64_t skip_count;

    uint32_t *path;
    uint32_t *proven_path; /* the path's end when input was last used */
    uint32_t loop_mark;    /* a block seen since then, moved at powers of two to find a cycle of any length */
    bool has_gap;
    int outer_pops;
    unsigned push_count;
    uint32_t pushes[MAX_PUSHES];
};

static struct block *current(const struct walk *walk)
{
    return &walk->blocks->all[walk->block];
}

static void record(struct walk *walk, enum path_kind kind)
{
    *walk->path++ = path_word(kind, walk->block);
}

static void mark_proven(struct walk *walk)
{
    walk->proven_path = walk->path;
    walk->loop_mark = 0;
}

static void use_op(struct walk *walk)
{
    walk->op = STEP_BITS;
    walk->address = 0;
}

static bool use_bit(struct walk *walk)
{
    return walk->bits >> --walk->bit_count & 1;
}

static uint32_t addressed_block(const struct walk *walk)
{
    return graph_block_at(walk->graph, current(walk)->domain, walk->address);
}

static void push_return(struct walk *walk)
{
    const struct block *call = current(walk);
    bool only_reads_address = call->kind == INSN_CALL && call->displacement == 0;
    if (walk->rules->returns == RETURNS_TRACED ||
        (walk->rules->returns == RETURNS_COMPRESSED && only_reads_address))
        return;
    if (walk->push_count == MAX_PUSHES) {
        walk->push_count = MAX_PUSHES / 2;
        memcpy(walk->pushes, walk->pushes + MAX_PUSHES / 2, sizeof walk->pushes / 2);
    }
    walk->pushes[walk->push_count++] = blocks_next(walk->blocks, walk->block, false);
}

/* Records the current block as run, and moves to its direct successor. */
static void pass(struct walk *walk, bool taken)
{
    record(walk, taken ? PATH_TAKEN : PATH_FALLS);
    if (taken && current(walk)->kind == INSN_CALL)
        push_return(walk);
    walk->block = blocks_next(walk->blocks, walk->block, taken);
}

static void record_target(struct walk *walk, uint32_t target)
{
    record(walk, PATH_TAKEN_TO);
    *walk->path++ = target;
    walk->awaits = false;
}

static void arrive(struct walk *walk, uint32_t target)
{
    record_target(walk, target);
    if (current(walk)->kind == INSN_INDIRECT_CALL)
        push_return(walk);
    walk->block = target;
    mark_proven(walk);
}

static void forget_place(struct walk *walk)
{
    if (walk->awaits)
        record_target(walk, 0);
    walk->block = blocks_domain_of(walk->blocks, walk->block)->lost;
}

static void lose(struct walk *walk, enum gap_cause cause)
{
    uint32_t place = walk->block;
    forget_place(walk);
    *walk->path++ = path_word(PATH_GAP, place);
    *walk->path++ = cause;
    walk->has_gap = true;
    walk->bit_count = walk->push_count = 0;
}

static void stop(struct walk *walk)
{
    if (current(walk)->state != BLOCK_OFF)
        record(walk, PATH_OFF);
    walk->block = blocks_domain_of(walk->blocks, walk->block)->off;
    use_op(walk);
}

static void go_to_address(struct walk *walk)
{
    bool was_off = current(walk)->state == BLOCK_OFF;
    walk->block = addressed_block(walk);
    if (was_off)
        record(walk, PATH_ON);
    use_op(walk);
}

/* Returns to the last call. False if that call came before this run, which must then end. */
static bool pop_return(struct walk *walk)
{
    walk->needs_pop = walk->push_count == 0;
    if (!walk->needs_pop)
        arrive(walk, walk->pushes[--walk->push_count]);
    return !walk->needs_pop;
}

/* Intel's rule for an indirect branch. Its target may be deferred past the outcomes of one packet. */
static bool find_leading_target(struct walk *walk)
{
    bool is_return = current(walk)->kind == INSN_RETURN;
    if (is_return && walk->bit_count) {
        if (use_bit(walk))
            return pop_return(walk);
        lose(walk, GAP_MISMATCH);
    } else if (walk->op == STEP_BITS &&
               walk->bit_count <= (walk->in_long_packet ? MAX_HELD_BITS : STEP_PACKET_BITS)) {
        return false;
    } else if (walk->op == STEP_TARGET) {
        if (is_return && walk->push_count)
            walk->push_count--;
        else if (is_return && walk->rules->returns == RETURNS_COMPRESSED)
            walk->outer_pops++;
        arrive(walk, addressed_block(walk));
        use_op(walk);
    } else if (walk->op == STEP_LEAVE && !walk->bit_count) {
        record_target(walk, walk->address ? addressed_block(walk) : 0);
        stop(walk);
    } else if (walk->op == STEP_LOSE) {
        forget_place(walk);
    } else {
        lose(walk, GAP_MISMATCH);
    }
    return true;
}

/* Arm's rule: the target follows at once, and its absence means the return stack. */
static bool find_following_target(struct walk *walk)
{
    bool goes_on = walk->bit_count || walk->op == STEP_UNTIL || walk->op == STEP_SOURCE ||
                   walk->op == STEP_THROUGH || walk->op == STEP_SKIP;
    if ((goes_on || walk->op == STEP_JUMP) && walk->rules->returns == RETURNS_IMPLIED)
        return pop_return(walk);
    if (goes_on) {
        lose(walk, GAP_NO_ADDRESS);
    } else if (walk->op == STEP_TARGET) {
        arrive(walk, addressed_block(walk));
        use_op(walk);
    } else if (walk->op == STEP_BITS) {
        return false;
    } else {
        forget_place(walk);
    }
    return true;
}

/* While tracing is off or the place is lost, only an address helps. */
static void wait_for_address(struct walk *walk)
{
    bool is_off = current(walk)->state == BLOCK_OFF;
    bool needs_tracing = walk->bit_count || (walk->op == STEP_TARGET && walk->rules->targets_lead);
    if (is_off && needs_tracing) {
        lose(walk, GAP_NO_ADDRESS);
        return;
    }
    walk->bit_count = 0;
    switch (walk->op) {
    case STEP_BITS: break;
    case STEP_LEAVE:
    case STEP_STOP_OR_ENTER:
    case STEP_STOP: stop(walk); break;
    case STEP_LOSE:
        forget_place(walk);
        use_op(walk);
        break;
    case STEP_SOURCE: walk->block = addressed_block(walk); break;
    case STEP_APPROACH:
    case STEP_THROUGH: use_op(walk); break;
    case STEP_UNTIL:
    case STEP_UNTIL_OR_JUMP:
        if (is_off || !walk->rules->targets_lead)
            use_op(walk);
        else
            go_to_address(walk);
        break;
    default: go_to_address(walk); break;
    }
}

static uint64_t plain_address(const struct walk *walk)
{
    return graph_address_in(walk->graph, current(walk)->domain, walk->address) &
           ~low_bits(isa_alignment_shift(blocks_domain_of(walk->blocks, walk->block)->isa));
}

static bool enters_guest(const struct walk *walk)
{
    uint8_t code[4] = {0};
    space_read(blocks_domain_of(walk->blocks, walk->block)->space, current(walk)->address, code, 3);
    return load32(code) == 0xc2010f || load32(code) == 0xc3010f; /* VMLAUNCH, VMRESUME */
}

/* Carries out an operation that needs no walking; false for any other. */
static bool act_in_place(struct walk *walk)
{
    switch (walk->op) {
    case STEP_TARGET:
        if (walk->rules->targets_lead)
            return false;
        go_to_address(walk);
        return true;
    case STEP_JUMP: go_to_address(walk); return true;
    case STEP_ENABLE: lose(walk, GAP_MISMATCH); return true;
    case STEP_STOP: stop(walk); return true;
    case STEP_STOP_OR_ENTER: walk->op = enters_guest(walk) ? STEP_LEAVE : STEP_STOP; return true;
    case STEP_LOSE: forget_place(walk); return true;
    case STEP_UNTIL:
    case STEP_UNTIL_OR_JUMP:
        if (plain_address(walk) != current(walk)->address)
            return false;
        use_op(walk);
        return true;
    default: return false;
    }
}

/* The instructions of the current block from `address` on, as bits from that of `address`; 0 if none is
 * there. */
static uint64_t starts_from(const struct walk *walk, uint64_t address)
{
    const struct block *block = current(walk);
    uint64_t distance = address - block->address;
    unsigned shift = isa_alignment_shift(blocks_domain_of(walk->blocks, walk->block)->isa);
    uint64_t starts =
        distance < block->size && distance >> shift < 64 ? block->starts >> (distance >> shift) : 0;
    return starts & 1 ? starts : 0;
}

/* Runs the current block up to an instruction that is not its first. */
static void run_until(struct walk *walk, uint64_t address)
{
    walk->block = blocks_cut(walk->blocks, walk->block, (unsigned)(address - current(walk)->address));
    pass(walk, false);
}

/* Runs the current block up to and with the first of `starts`, which is at `address`, and takes no branch. */
static void run_through(struct walk *walk, uint64_t address, uint64_t starts)
{
    unsigned shift = isa_alignment_shift(blocks_domain_of(walk->blocks, walk->block)->isa);
    if (starts == 1)
        pass(walk, false);
    else
        run_until(walk, address + (lowest_bit(starts - 1) << shift));
}

/* The current block's last instruction passed its condition. */
static void take_branch(struct walk *walk)
{
    unsigned kind = current(walk)->kind;
    if (insn_is(kind, INSNS_INDIRECT))
        walk->awaits = true;
    else
        pass(walk, insn_is(kind, INSNS_DIRECT));
}

/* The operation cannot be reached from here, so nothing that was walked towards it is known to have run. */
static void give_up(struct walk *walk, enum gap_cause cause)
{
    walk->path = walk->proven_path;
    if (walk->op == STEP_UNTIL_OR_JUMP && !walk->bit_count)
        walk->op = STEP_JUMP;
    else
        lose(walk, cause);
}

/* A Q element's instructions are known only if no branch lies before the last of them. */
static void cross_counted(struct walk *walk)
{
    const struct block *block = current(walk);
    unsigned count = count_bits(block->starts),
             shift = isa_alignment_shift(blocks_domain_of(walk->blocks, walk->block)->isa);
    bool branches = insn_is(block->kind, INSNS_DIRECT | INSNS_INDIRECT);
    uint64_t target = plain_address(walk), starts = block->starts;
    if (walk->skip_count > count && !branches) {
        walk->skip_count -= count;
        pass(walk, false);
    } else if (walk->skip_count == count && branches && target != block->address + block->size) {
        arrive(walk, addressed_block(walk));
        use_op(walk);
    } else if (walk->skip_count == 0 || walk->skip_count > count) {
        give_up(walk, GAP_UNTRACED_PATH);
    } else {
        for (unsigned i = 1; i < walk->skip_count; i++)
            starts &= starts - 1;
        run_through(walk, block->address + (lowest_bit(starts) << shift), starts >> lowest_bit(starts));
        if (current(walk)->address == target)
            go_to_address(walk);
        else
            give_up(walk, GAP_UNTRACED_PATH);
    }
}

/* Crosses a block on the way to an address that Arm's trace gave. No branch is taken before it. */
static void cross_straight(struct walk *walk)
{
    const struct block *block = current(walk);
    uint64_t address = plain_address(walk), starts = starts_from(walk, address),
             end = block->address + block->size;
    bool may_fall = block->kind == INSN_PLAIN || walk->op != STEP_UNTIL || address == end;
    if (address >= end && may_fall) {
        pass(walk, false);
        return;
    }
    if (!starts) {
        give_up(walk, GAP_MISMATCH);
        return;
    }
    if (walk->op == STEP_UNTIL)
        run_until(walk, address);
    else if (walk->op == STEP_SOURCE && starts == 1)
        take_branch(walk);
    else
        run_through(walk, address, starts);
    use_op(walk);
}

static bool filter_holds(const struct address_filter *filter, struct domain *domain, uint64_t address)
{
    if (filter->file) {
        const struct mapping *mapping = domain_mapping(domain, address);
        const char *slash = mapping ? strrchr(mapping->image->name, '/') : NULL;
        if (!mapping || strcmp(slash ? slash + 1 : mapping->image->name, filter->file) != 0)
            return false;
        address = mapping_offset_of(mapping, address);
    }
    return address >= filter->first && address <= filter->last;
}

/* A filter that does not hold the branch itself cannot be the one that it leaves. */
static bool leaves_filters(const struct walk *walk, uint64_t target)
{
    struct domain *domain = blocks_domain_of(walk->blocks, walk->block);
    bool was_inside = false, is_inside = false;
    for (unsigned i = 0; i < walk->rules->filter_count; i++) {
        const struct address_filter *filter = &walk->rules->filters[i];
        if (filter->stops && filter_holds(filter, domain, target))
            return true;
        was_inside |= !filter->stops && filter_holds(filter, domain, current(walk)->address);
        is_inside |= !filter->stops && filter_holds(filter, domain, target);
    }
    return was_inside && !is_inside;
}

/* Stops tracing at the current block's end, if STEP_LEAVE can mean that. A call that leaves is not pushed:
 * its return is not traced either. */
static bool try_leaving(struct walk *walk)
{
    const struct block *block = current(walk);
    uint64_t target = 0;
    if (insn_is(block->kind, INSNS_DIRECT))
        target = walk->blocks->all[blocks_next(walk->blocks, walk->block, true)].address;
    bool taken = target && (walk->address ? target == plain_address(walk) : leaves_filters(walk, target));
    if (!taken && !block->conditional && !(block->kind == INSN_SET_PAGE_TABLE && !walk->address))
        return false;
    record(walk, taken ? PATH_TAKEN : PATH_FALLS);
    stop(walk);
    return true;
}

static void stop_before_last_instruction(struct walk *walk)
{
    const struct block *block = current(walk);
    if (block->starts > 1)
        run_until(walk, block->address + highest_bit(block->starts));
    use_op(walk);
}

/* Crosses a block that takes no bit, or for which there is none, by Intel's rules. */
static void cross_unprompted(struct walk *walk)
{
    const struct block *block = current(walk);
    bool seeks_address = !walk->bit_count && (walk->op == STEP_UNTIL || walk->op == STEP_UNTIL_OR_JUMP);
    bool is_indirect = insn_is(block->kind, INSNS_INDIRECT | 1 << INSN_SYSTEM_CALL);
    if (seeks_address && starts_from(walk, plain_address(walk))) {
        run_until(walk, plain_address(walk));
    } else if (walk->op == STEP_APPROACH &&
               (is_indirect || block->conditional || block->kind == INSN_SET_PAGE_TABLE)) {
        stop_before_last_instruction(walk);
    } else if (walk->op == STEP_UNTIL_OR_JUMP && (is_indirect || block->conditional)) {
        give_up(walk, GAP_MISMATCH);
    } else if (is_indirect) {
        walk->awaits = true;
    } else if (!walk->bit_count && walk->op == STEP_LEAVE && try_leaving(walk)) {
        return;
    } else if (block->conditional) {
        record(walk, PATH_FALLS);
        lose(walk, GAP_MISMATCH);
    } else {
        pass(walk, insn_is(block->kind, INSNS_DIRECT));
    }
}

/* Where every instruction takes a bit, only that of a block's last one matters. False if it is yet to come.
 */
static bool reach_last_bit(struct walk *walk)
{
    const struct block *block = current(walk);
    unsigned count = count_bits(block->starts);
    if (walk->bit_count >= count) {
        walk->bit_count -= count - 1;
        return true;
    }
    uint64_t starts = block->starts;
    for (; walk->bit_count; walk->bit_count--)
        starts &= starts - 1;
    run_until(walk, block->address + (lowest_bit(starts) << isa_alignment_shift(
                                          blocks_domain_of(walk->blocks, walk->block)->isa)));
    return false;
}

static bool goes_in_circles(struct walk *walk)
{
    size_t length = (size_t)(walk->path - walk->proven_path);
    if (walk->block == walk->loop_mark || length >= MAX_RUN_BLOCKS / 16)
        return true;
    if ((length & (length - 1)) == 0)
        walk->loop_mark = walk->block;
    return false;
}

static void cross_block(struct walk *walk)
{
    const struct block *block = current(walk);
    if (block->state == BLOCK_UNDECODED)
        blocks_decode(walk->blocks, walk->block, walk->rules->block_enders);
    if (UNLIKELY(block->state != BLOCK_DECODED)) {
        enum gap_cause cause = block->state == BLOCK_NO_CODE ? GAP_NO_CODE : GAP_BAD_INSTRUCTION;
        if (!walk->bit_count && (walk->op == STEP_UNTIL_OR_JUMP || walk->op == STEP_SKIP))
            give_up(walk, cause);
        else
            lose(walk, cause);
        if (walk->op == STEP_SOURCE && addressed_block(walk) == (uint32_t)(block - walk->blocks->all))
            use_op(walk);
    } else if (walk->bit_count && (block->conditional || insn_is(block->kind, walk->rules->bit_takers))) {
        if (walk->rules->bit_takers != INSNS_ALL || reach_last_bit(walk)) {
            if (use_bit(walk))
                take_branch(walk);
            else
                pass(walk, false);
        }
        mark_proven(walk);
    } else if (UNLIKELY(goes_in_circles(walk))) {
        give_up(walk, GAP_ENDLESS_LOOP);
    } else if (walk->rules->targets_lead) {
        cross_unprompted(walk);
    } else if (walk->bit_count) {
        pass(walk, false);
    } else if (walk->op == STEP_SKIP) {
        cross_counted(walk);
    } else {
        cross_straight(walk);
    }
}

static void follow(struct walk *walk)
{
    while (walk->bit_count || walk->op != STEP_BITS) {
        if (walk->awaits) {
            if (!(walk->rules->targets_lead ? find_leading_target(walk) : find_following_target(walk)))
                return;
        } else if (UNLIKELY(!block_is_code(current(walk)))) {
            wait_for_address(walk);
            mark_proven(walk);
        } else if (walk->bit_count || !act_in_place(walk)) {
            cross_block(walk);
        }
    }
}

static void set_bits(struct walk *walk, uint64_t marked_bits)
{
    walk->bits = marked_bits;
    walk->bit_count = highest_bit(marked_bits);
}

static uint64_t marked_bits(const struct walk *walk)
{
    return BIT(walk->bit_count) | (walk->bits & low_bits(walk->bit_count));
}

static void begin(struct walk *walk, struct graph *graph, uint32_t node)
{
    /* Field by field, to leave `pushes` alone. */
    memset(walk, 0, offsetof(struct walk, pushes));
    walk->graph = graph;
    walk->blocks = &graph->blocks;
    walk->rules = &graph->rules;
    walk->path = walk->proven_path = graph->runs.paths + graph->runs.path_words;
    walk->block = node >> NODE_SHIFT;
    walk->awaits = node & (NODE_AWAITS | NODE_HOLDS);
    if (node & NODE_HOLDS) {
        const struct held *held = &graph->runs.held[node >> NODE_SHIFT];
        walk->block = held->block;
        walk->op = held->op & 15;
        walk->skip_count = held->op >> 4;
        walk->address = held->address;
        walk->in_long_packet = walk->op == STEP_BITS && walk->address;
        set_bits(walk, held->bits);
    }
}

/* Outcomes that are held for a deferred target can be followed only by more of the same packet. */
static void add_input(struct walk *walk, uint64_t bits, enum step_op op, uint64_t address)
{
    if (walk->rules->bit_takers == INSNS_ALL)
        bits = low_bits(1 + step_passes((uint32_t)bits)) << step_failures((uint32_t)bits);
    if (op == STEP_BITS && address > 1) {
        bits = (bits - 1) << highest_bit(address);
        bits += address;
        address = 0;
    }
    unsigned count = highest_bit(bits);
    if (walk->bit_count && count && !(walk->address && op == STEP_BITS && address))
        lose(walk, GAP_MISMATCH);
    if (count)
        walk->in_long_packet = op == STEP_BITS && address;
    set_bits(walk, marked_bits(walk) << count | (bits & low_bits(count)));
    walk->op = op;
    walk->address = address;
}

static uint32_t exit_node(struct walk *walk)
{
    uint32_t reads = walk->needs_pop ? 0 : NODE_READS_STEP;
    if (!walk->bit_count && walk->op == STEP_BITS)
        return walk->block << NODE_SHIFT | (walk->awaits ? NODE_AWAITS : 0) | reads;
    /* What is left of a long packet stays marked as such when a target has been used. */
    if (walk->op == STEP_BITS && walk->in_long_packet)
        walk->address = 1;
    struct held held = {marked_bits(walk), walk->address, walk->block,
                        walk->op | (uint32_t)walk->skip_count << 4};
    return runs_hold(&walk->graph->runs, held) | reads;
}

static const struct run *finish(struct walk *walk, uint32_t node, uint64_t input)
{
    follow(walk);
    struct run run = {.node = node, .input = input};
    int depth_change = -walk->outer_pops - walk->needs_pop;
    bool is_long = walk->path - (walk->graph->runs.paths + walk->graph->runs.path_words) >= LONG_PATH_WORDS;
    if (walk->has_gap || walk->push_count > RUN_PUSHES || is_long) {
        run.node |= node ? NODE_IRREGULAR : 0;
        for (unsigned i = 0; i < walk->push_count; i++)
            *walk->path++ = path_word(PATH_PUSH, walk->pushes[i]);
    } else {
        for (unsigned i = 0; i < walk->push_count; i++)
            run.pushes[i] = walk->pushes[i];
        depth_change += (int)walk->push_count;
    }
    run.exit = exit_node(walk) | (uint32_t)depth_change << RUN_DEPTH_SHIFT;
    *walk->path++ = PATH_END;
    return runs_add(&walk->graph->runs, run, walk->path);
}

const struct run *walk_input(struct graph *graph, uint32_t node, uint64_t input)
{
    struct walk walk;
    begin(&walk, graph, node);
    if ((node & NODE_READS_STEP) && step_op(input) == STEP_SOURCE && graph->rules.targets_lead) {
        walk.op = walk.awaits ? walk.op : STEP_APPROACH;
    } else if (node & NODE_READS_STEP) {
        add_input(&walk, input & low_bits(STEP_OP_SHIFT), step_op(input), step_address(input));
    } else if (input) {
        arrive(&walk, (uint32_t)input);
    } else {
        lose(&walk, GAP_UNSEEN_CALL);
    }
    return finish(&walk, node, input);
}

const struct run *walk_note(struct graph *graph, uint32_t node, const struct note *note)
{
    struct walk walk;
    begin(&walk, graph, node);
    add_input(&walk, STEP_NO_BITS, (enum step_op)note->detail, note->address);
    walk.skip_count = MIN(note->value, MAX_RUN_BLOCKS);
    return finish(&walk, 0, 0);
}
