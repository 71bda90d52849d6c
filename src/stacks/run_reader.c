#include "stacks/run_reader.h"

enum {
    USUAL_OPS = 2, /* so many of a run's operations are copied without asking whether it has that many */
    OPS_WORTH_FOLDING = 2,
    KNOWN_VISITS = 1 << 15,
    PREFETCH_DISTANCE = 24,
    SHORT_BATCH_RUNS = 8,
    SHORT_RUN_OPS = 16,
};

static_assert((int)PREFETCH_DISTANCE <= FLOW_BATCH_SLACK, "a batch's runs are read ahead");

struct run_ops {
    struct side_entry entry;
    uint32_t instructions;
    uint64_t start, end; /* addresses: of its first instruction, and of the one that should follow it */
    uint32_t first;      /* the index of its first operation in the table's items */
    uint32_t count : 24;
    uint32_t isa : 6;
    uint32_t stops : 1;          /* it has an OP_OFF */
    uint32_t awaits_folding : 1; /* of its own operations, which saves work each time that it is taken */
};

/* What came of a visit to a block. A large program has far more runs than blocks, so this is worth keeping.
 */
struct known_visit {
    uint32_t table, valid_for; /* the side table's number, and its translator's */
    uint32_t word, target;     /* of the path */
    uint64_t end;
    struct listed_op op; /* its number is 0 if there is none; its instructions are the block's */
};

struct reading {
    struct op_finder *finder;
    struct functions *functions;
    struct side_table *table;
    struct run_ops *run;
    enum isa isa;
    uint32_t line; /* of the last instruction, or 0 if a frame was entered or left since */
    bool failed;
};

/* The first is no operation. It holds the table's number, which is new whenever the table has been emptied.
 */
static struct listed_op *ops_of(const struct side_table *table)
{
    return (void *)table->items.bytes;
}

static uint64_t key_at(const struct reading *reading, uint64_t address)
{
    const struct mapping *mapping = code_mapping(&reading->table->code, address);
    return mapping ? code_key(mapping->image->id, mapping_offset_of(mapping, address)) : 0;
}

static bool is_bounded(const struct functions *functions, uint32_t function)
{
    return functions_get(functions, function)->kind != FUNCTION_UNBOUNDED;
}

static struct stack_op op_to(const struct reading *reading, uint64_t address)
{
    return stack_op_to(reading->functions, address ? code_mapping(&reading->table->code, address) : NULL,
                       address, reading->isa);
}

static void add_listed(struct reading *reading, struct listed_op op)
{
    buffer_add_short(&reading->table->items, &op, sizeof op);
    reading->run->count++;
}

static void add_at_site(struct reading *reading, enum stack_op_kind kind, struct stack_op op,
                        uint64_t site_key)
{
    reading->line = 0;
    op.kind = kind;
    const struct listed_op listed = {
        op.address, kind == OP_OFF ? OFF_NUMBER : op_finder_number(reading->finder, op, site_key),
        reading->run->instructions};
    reading->failed |= kind != OP_OFF && !listed.number;
    add_listed(reading, listed);
    reading->run->stops |= kind == OP_OFF;
}

static void add(struct reading *reading, enum stack_op_kind kind, struct stack_op op)
{
    add_at_site(reading, kind, op, 0);
}

static bool follows_call(const struct reading *reading, uint64_t address)
{
    enum { LONGEST_CALL = 7 };
    unsigned unit = 1U << isa_alignment_shift(reading->isa);
    for (unsigned size = MAX(unit, 2); size <= LONGEST_CALL; size += unit) {
        uint8_t code[LONGEST_CALL];
        struct insn insn;
        if (space_read(reading->table->code.space, address - size, code, size) == size &&
            insn_decode(reading->isa, address - size, code, size, &insn) == INSN_OK && insn.size == size &&
            insn_is(insn.kind, INSNS_NEAR_CALL))
            return true;
    }
    return false;
}

/* Looks at a function's instructions from its entry up to a site. */
static bool loads_stack_before(const struct reading *reading, uint32_t function_number, uint64_t site)
{
    enum { LONGEST_FUNCTION = 1024 }; /* of those that switch stacks, in bytes */
    const struct function *function = functions_get(reading->functions, function_number);
    const struct binary *binary = function->image ? function->image->binary : NULL;
    if (!binary || site - function->entry > LONGEST_FUNCTION)
        return false;
    struct insn insn;
    for (uint64_t at = code_key_offset(function->entry);
         at < code_key_offset(site) && binary_decode_at(binary, at, reading->isa, at, &insn) == INSN_OK;
         at += insn.size)
        if (insn_loads_stack_pointer(reading->isa, binary->bytes + at, insn.size))
            return true;
    return false;
}

static void add_call(struct reading *reading, enum stack_op_kind kind, struct stack_op op, uint32_t caller,
                     uint64_t returns_to)
{
    uint64_t landing = map_get(&reading->finder->landings, key_at(reading, returns_to));
    if (landing)
        add(reading, OP_SETJMP_CALL, (struct stack_op){.site = (uint32_t)landing});
    if (op.function == caller && !op.flags && is_bounded(reading->functions, caller))
        op.flags = TARGET_IS_LOCAL;

    op.address = returns_to;
    add(reading, kind, op);
}

static void add_jump(struct reading *reading, struct stack_op op, uint32_t from)
{
    if (op.function == from)
        return;
    /* In code that has no symbols or unwind tables, a function is known only by where it was entered. */
    if (!is_bounded(reading->functions, op.function) && op.key)
        op.flags = TARGET_IS_ENTRY;

    add(reading, OP_JUMP, op);
}

static void add_indirect_jump(struct reading *reading, struct stack_op op, uint64_t key)
{
    struct functions *functions = reading->functions;
    uint32_t from = functions_at(functions, key);
    enum function_kind kind = functions_get(functions, from)->kind;
    if (op.function == from || !op.address || kind == FUNCTION_PLT_SLOT || kind == FUNCTION_PLT_HEAD) {
        add_jump(reading, op, from);
        return;
    }
    if (!op.flags && follows_call(reading, op.address))
        op.flags = TARGET_FOLLOWS_CALL;
    if (!op.flags && loads_stack_before(reading, from, key))
        op.flags = SITE_LOADS_STACK;
    add_at_site(reading, OP_INDIRECT_JUMP, op, key);
}

static void add_line(struct reading *reading, uint64_t key)
{
    uint32_t line = source_lines_at(&reading->finder->workers_lines, key);

    if (line != reading->line)
        add(reading, OP_LINE, (struct stack_op){.key = key});
    reading->line = line;
}

/* Returns the function of the block's last instruction, since a block may run on from one function into the
 * next. */
static uint32_t cross_block(struct reading *reading, const struct block *block, uint64_t start)
{
    uint64_t key = key_at(reading, start);
    struct function_range range = functions_range_at(reading->functions, key);
    bool has_lines =
        reading->finder->source_lines && source_lines_can_vary(&reading->finder->workers_lines, key);
    if (!has_lines && key + block_last_offset(block, reading->isa) < range.end) {
        reading->run->instructions += count_bits(block->starts);
        return range.function;
    }
    for (uint64_t starts = block->starts; starts; starts &= starts - 1) {
        uint64_t address = start + (lowest_bit(starts) << isa_alignment_shift(reading->isa));
        struct stack_op op = op_to(reading, address);
        add_jump(reading, op, range.function);
        range.function = op.function;
        if (has_lines)
            add_line(reading, op.key);
        reading->run->instructions++;
    }
    return range.function;
}

static void read_visit(struct reading *reading, const struct block_visit *visit)
{
    const struct process_code *code = &reading->table->code;
    const struct block *block = &code->graph->blocks.all[visit->block];
    reading->isa = block_isa(code->graph, visit->block);
    uint64_t start = code_address(code, visit->block), end = start + block->size,
             target = code_address(code, visit->target);
    uint32_t function = cross_block(reading, block, start);
    unsigned kind = visit_branched(visit) ? block->kind : INSN_PLAIN;
    /* A call to the next instruction only reads its own address, unless a function begins there. */
    if ((kind == INSN_SYSTEM_CALL && !target) || kind == INSN_PLAIN ||
        (kind == INSN_CALL && target == end && !(op_to(reading, end).flags & TARGET_IS_ENTRY))) {
        kind = INSN_PLAIN;
        target = end;
    }
    reading->run->end = target ? target : NOWHERE;
    /* A return is known by its site alone, since its target is seldom needed and can be looked up then. */
    bool is_return = kind == INSN_RETURN || kind == INSN_FAR_RETURN;
    struct stack_op op = is_return ? (struct stack_op){target, .isa = reading->isa} : op_to(reading, target);
    uint64_t key = key_at(reading, start + block_last_offset(block, reading->isa));
    switch (kind) {
    case INSN_CALL:
    case INSN_INDIRECT_CALL:
    case INSN_FAR_CALL: add_call(reading, OP_CALL, op, function, end); break;
    case INSN_SYSTEM_CALL: add_call(reading, OP_SYSTEM_CALL, op, function, end); break;
    case INSN_SYSTEM_RETURN: add(reading, OP_SYSTEM_RETURN, op); break;
    case INSN_RETURN:
    case INSN_FAR_RETURN: add_at_site(reading, OP_RETURN, op, key); break;
    case INSN_INDIRECT_JUMP:
    case INSN_FAR_JUMP: add_indirect_jump(reading, op, key); break;
    case INSN_PLAIN:
        /* What lies after a system call or a trap at a function's end does not run. */
        if (block->kind != INSN_SYSTEM_CALL)
            add_jump(reading, op, function);
        break;
    default: add_jump(reading, op, function); break;
    }
}

/* Reads a visit, and keeps the result if it has no operation but that of the block's last instruction. */
static NEVER_INLINE void learn_visit(struct reading *reading, const struct block_visit *visit,
                                     struct known_visit key, struct known_visit *known)
{
    const struct run_ops before = *reading->run, *run = reading->run;
    read_visit(reading, visit);
    if (reading->finder->source_lines || reading->table->items.failed || run->count > before.count + 1U)
        return;
    key.end = run->end;
    key.op = run->count > before.count ? ops_of(reading->table)[run->first + before.count]
                                       : (struct listed_op){.instructions = run->instructions};
    if (key.op.instructions != run->instructions)
        return;
    key.op.instructions -= before.instructions;
    *known = key;
}

static void take_visit(struct reading *reading, struct known_visit *known_visits,
                       const struct block_visit *visit)
{
    const struct known_visit key = {ops_of(reading->table)->number, reading->table->valid_for,
                                    path_word(visit->kind, visit->block), .target = visit->target};
    uint32_t spread = visit->kind == PATH_TAKEN_TO ? (uint32_t)(hash_mix(key.target) >> 52) : visit->kind;
    struct known_visit *known = &known_visits[(2 * visit->block + spread) % KNOWN_VISITS];
    if (memcmp(known, &key, offsetof(struct known_visit, end)) != 0) {
        learn_visit(reading, visit, key, known);
        return;
    }
    reading->run->instructions += known->op.instructions;
    reading->run->end = known->end;
    if (known->op.number)
        add_listed(reading,
                   (struct listed_op){known->op.address, known->op.number, reading->run->instructions});
}

static bool find_ops(struct side_table *table, uint32_t number, void *entry)
{
    const struct graph *graph = table->code.graph;
    struct run_ops *run = entry;
    struct run_reader *reader = table->owner;
    struct reading reading = {reader->finder, &reader->functions, table, .run = run};
    struct block_visit visit;
    if (!table->items.size)
        buffer_add(&table->items, &(struct listed_op){.number = ++reader->table_count},
                   sizeof(struct listed_op));
    if (table->items.failed)
        return false;
    run->first = (uint32_t)(table->items.size / sizeof(struct listed_op));
    for (const uint32_t *path = path_of(graph, number); path_read(graph, &path, &visit);) {
        if (visit.kind == PATH_OFF)
            add(&reading, OP_OFF, (struct stack_op){.address = run->end});
        if (!visit_ran(&visit))
            continue;
        if (!run->instructions) {
            run->start = code_address(&table->code, visit.block);
            run->isa = block_isa(graph, visit.block);
        }
        take_visit(&reading, reader->known_visits, &visit);
    }
    run->first = run->count ? run->first : 0; /* so that nothing is prefetched in vain */
    run->awaits_folding = !run->stops && run->count >= OPS_WORTH_FOLDING;
    return buffer_room(&table->items, USUAL_OPS * sizeof(struct listed_op)) && !reading.failed &&
           !reader->functions.failed;
}

/* What is expected before a batch's first instruction. Only the follower knows that. */
#define UNTOLD (NOWHERE + 1)

static ALWAYS_INLINE void copy_op(struct listed_op *to, const struct listed_op *from, uint32_t instructions)
{
    typedef uint32_t words __attribute__((vector_size(sizeof *to), aligned(8), may_alias));
    *(words *)to = *(const words *)from + (words){0, 0, 0, instructions};
}

/* Replaces a run's operations with their folded form, if that is allowed by now and is shorter. The entry may
 * be a displaced copy from before that was done, so the end of the shorter form is marked with an OP_OFF. */
static void fold_run(struct run_reader *reader, struct side_table *table, struct run_ops *run)
{
    struct listed_op *ops = ops_of(table) + run->first;
    struct buffer *folded = &reader->folded_run;
    uint32_t count = 0;
    if (!(run->awaits_folding = reader->folds))
        return;
    for (; count < run->count && ops[count].number != OFF_NUMBER; count++)
        if (!folder_can_fold(&reader->run_folder, ops[count].number))
            return;
    folded->size = 0;
    folder_add(&reader->run_folder, ops, &(struct op_slice){.count = count}, 1, folded);
    folder_end_stretch(&reader->run_folder, 0, folded);
    if (folded->size < count * sizeof *ops && !folded->failed) {
        bool is_last = (run->first + count) * sizeof *ops == table->items.size;
        count = (uint32_t)(folded->size / sizeof *ops);
        memcpy(ops, folded->bytes, folded->size);
        ops[count].number = OFF_NUMBER;
        if (is_last)
            table->items.size = (run->first + count + 1) * sizeof *ops;
    }
    run->count = count;
    run->awaits_folding = false;
}

static void copy_slices(const struct listed_op *ops, const struct op_slice *slices, size_t count,
                        struct buffer *list)
{
    size_t op_count = USUAL_OPS;
    for (size_t i = 0; i < count; i++)
        op_count += slices[i].count;
    struct listed_op *to = (void *)buffer_room(list, op_count * sizeof *to);
    if (!to)
        return;
    for (size_t i = 0; i < count; i++) {
        const struct op_slice slice = slices[i];
        for (size_t j = 0; j < USUAL_OPS; j++)
            copy_op(to + j, ops + slice.first + j, slice.base);
        for (size_t j = USUAL_OPS; j < slice.count; j++)
            copy_op(to + j, ops + slice.first + j, slice.base);
        to += slice.count;
    }
    list->size = (size_t)((uint8_t *)to - list->bytes);
}

/* A batch's list in the making. */
struct listing {
    struct run_reader *reader;
    struct side_table *table;
    struct buffer *list;
    struct batch_length *length; /* so far */
    uint64_t expected;
    struct op_slice *slices; /* the operations of the runs that are not yet in the list */
    size_t slice_count;
};

static void list_slices(struct listing *listing, uint32_t instructions)
{
    struct folder *folder = &listing->reader->batch_folder;
    if (listing->reader->folds) {
        folder_add(folder, ops_of(listing->table), listing->slices, listing->slice_count, listing->list);
        folder_end_stretch(folder, instructions, listing->list);
    } else {
        copy_slices(ops_of(listing->table), listing->slices, listing->slice_count, listing->list);
    }
    listing->slice_count = 0;
}

/* Brings the list up to date, and adds an operation that is never folded. */
static ALWAYS_INLINE void list_op(struct listing *listing, struct listed_op op)
{
    if (listing->slice_count || listing->reader->folds)
        list_slices(listing, op.instructions);
    struct listed_op *end = (void *)buffer_room(listing->list, sizeof op);
    if (end) {
        *end = op;
        listing->list->size += sizeof op;
    }
}

/* Takes any run, such as one in which tracing stops, or that does not begin where the last one ended. */
static void take_run(struct listing *listing, struct run_ops *run)
{
    const uint64_t expected = listing->expected;
    const uint32_t before = (uint32_t)listing->length->instructions;
    bool arrives = run->instructions && run->start != expected;
    if (arrives && expected != UNTOLD)
        list_op(listing, (struct listed_op){expected, EXPECT_NUMBER, before});
    if (arrives)
        list_op(listing, (struct listed_op){run->start, ARRIVAL_NUMBER + run->isa, before});
    if (run->awaits_folding)
        fold_run(listing->reader, listing->table, run);
    if (run->count && !run->stops)
        listing->slices[listing->slice_count++] = (struct op_slice){run->first, run->count, before};
    for (size_t i = 0; run->stops && i < run->count; i++) {
        struct listed_op op = ops_of(listing->table)[run->first + i];
        op.instructions += before;
        if (op.number == OFF_NUMBER) {
            listing->length->stop = (uint64_t)op.instructions + 1;
            op.address = op.address || expected == UNTOLD ? op.address : expected;
        }
        list_op(listing, op);
    }
    listing->expected = run->instructions ? run->end : expected;
    listing->length->instructions += run->instructions;
}

/* Does what take_run does, for as long as the runs are known and usual. Returns the first that is not. Runs
 * without instructions or operations come at random, so they are told apart with no branch. */
static NEVER_INLINE size_t take_usual_runs(struct listing *listing, const struct flow_batch *batch, size_t i)
{
    const struct run_ops *entries = SIDE_ENTRY(struct run_ops, listing->table, 0);
    const struct listed_op *ops = ops_of(listing->table);
    const uint32_t valid_for = listing->table->valid_for;
    struct op_slice *slice = listing->slices + listing->slice_count;
    uint64_t expected = listing->expected;
    uint32_t instructions = (uint32_t)listing->length->instructions;
    for (size_t count = batch->count; i < count; i++) {
        __builtin_prefetch(&entries[batch->runs[i + PREFETCH_DISTANCE]]);
        const struct run_ops *run = &entries[batch->runs[i]];
        const uint32_t length = run->instructions, first = run->first, op_count = run->count;
        const uint64_t ran = -(uint64_t)(length != 0), end = run->end;
        if (UNLIKELY(run->entry.valid_for != valid_for || ((run->start ^ expected) & ran) || run->stops ||
                     run->awaits_folding))
            break;
        __builtin_prefetch(ops + first);
        *slice = (struct op_slice){first, op_count, instructions};
        slice += op_count != 0;
        expected ^= (end ^ expected) & ran;
        instructions += length;
    }
    listing->slice_count = (size_t)(slice - listing->slices);
    listing->expected = expected;
    listing->length->instructions = instructions;
    return i;
}

/* With cycle counts, a batch has only two or three runs. This lists such a batch in one go, if its runs are
 * known and usual. Otherwise it returns false, and has added nothing. */
static ALWAYS_INLINE bool list_short_batch(const struct side_table *table, const struct flow_batch *batch,
                                           struct buffer *list, struct batch_length *length)
{
    const struct run_ops *entries = SIDE_ENTRY(struct run_ops, table, 0), *first = NULL;
    const struct listed_op *ops = ops_of(table);
    struct listed_op *start =
        (void *)buffer_room(list, (SHORT_BATCH_RUNS * SHORT_RUN_OPS + 2) * sizeof *start);
    if (!start)
        return false;
    struct listed_op *to = start + 1;
    uint64_t expected = 0;
    uint32_t instructions = 0;
    for (size_t i = 0; i < batch->count; i++) {
        __builtin_prefetch(&entries[batch->runs[i + PREFETCH_DISTANCE]]);
        const struct run_ops *run = &entries[batch->runs[i]];
        if (run->entry.valid_for != table->valid_for || run->stops || run->count > SHORT_RUN_OPS)
            return false;
        if (!run->instructions)
            continue;
        if (first && run->start != expected)
            return false;
        first = first ? first : run;
        for (size_t j = 0; j < USUAL_OPS; j++)
            copy_op(to + j, ops + run->first + j, instructions);
        for (size_t j = USUAL_OPS; j < run->count; j++)
            copy_op(to + j, ops + run->first + j, instructions);
        to += run->count;
        instructions += run->instructions;
        expected = run->end;
    }
    if (!first)
        return true;
    start->address = first->start;
    start->number = ARRIVAL_NUMBER + first->isa;
    start->instructions = 0;
    *to++ = (struct listed_op){expected, EXPECT_NUMBER, instructions};
    list->size += (size_t)(to - start) * sizeof *to;
    length->instructions = instructions;
    return true;
}

static NEVER_INLINE bool list_any_batch(struct run_reader *reader, struct side_table *table,
                                        const struct flow_batch *batch, struct buffer *list,
                                        struct batch_length *length)
{
    struct op_slice slices[FLOW_BATCH_RUNS];
    struct listing listing = {reader, table, list, length, UNTOLD, slices, 0};
    for (size_t i = 0; i < batch->count;) {
        struct run_ops *run = SIDE_TABLE_GET(struct run_ops, listing.table, batch->runs[i]);
        if (!run)
            return false;
        take_run(&listing, run);
        if (++i < batch->count)
            i = take_usual_runs(&listing, batch, i);
    }
    if (length->instructions)
        list_op(&listing,
                (struct listed_op){listing.expected, EXPECT_NUMBER, (uint32_t)length->instructions});
    return !list->failed && !reader->folded_run.failed;
}

bool run_reader_list(struct run_reader *reader, struct op_finder *finder, struct folding *folding,
                     const struct flow_batch *batch, struct buffer *list, struct batch_length *length)
{
    static const struct side_table_kind kind = {sizeof(struct run_ops), find_ops, true};
    if (!reader->finder && !(functions_open(&reader->functions, finder->workers_functions.images) &&
                             (reader->known_visits = calloc(KNOWN_VISITS, sizeof *reader->known_visits))))
        return false;
    reader->finder = finder;
    reader->folds = folding->is_on;
    if (reader->folds &&
        !(folder_catch_up(&reader->batch_folder, folding) && folder_catch_up(&reader->run_folder, folding)))
        return false;
    struct side_table *table = side_table_for(&kind, reader, &batch->code);
    return table && ((batch->count <= SHORT_BATCH_RUNS && !reader->folds &&
                      list_short_batch(table, batch, list, length)) ||
                     list_any_batch(reader, table, batch, list, length));
}

void run_reader_free(struct run_reader *reader)
{
    functions_free(&reader->functions);
    free(reader->known_visits);
    folder_free(&reader->batch_folder);
    folder_free(&reader->run_folder);
    buffer_free(&reader->folded_run);
}
