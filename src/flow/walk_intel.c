#include "flow/walk_intel.h"

bool walk_find_leading_target(struct walk *walk)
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

bool walk_enters_guest(const struct walk *walk)
{
    uint8_t code[4] = {0};
    space_read(current_domain(walk)->space, current(walk)->address, code, 3);
    return load32(code) == 0xc2010f || load32(code) == 0xc3010f; /* VMLAUNCH, VMRESUME */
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
    struct domain *domain = current_domain(walk);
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

void walk_cross_unprompted(struct walk *walk)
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
