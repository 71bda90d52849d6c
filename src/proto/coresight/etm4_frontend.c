/* The front end for ETMv4 and ETE, which describe a trace as a series of "elements". One packet may hold
 * several. Those that stand for instructions, such as atoms and exceptions, are called P0 elements.
 *
 * Packets become elements, elements wait in a queue if the unit speculates, and committed elements become
 * steps. The first half of this file makes steps from elements, and the second makes elements from packets.
 *
 * Whenever the state is ordinary, the vector parsers (etm4_scan.c) go straight from bytes to steps, until
 * they meet a packet that they leave to this file. */
#include "proto/coresight/etm4_packet.h"

static const struct sync_pattern async = {etm4_async, ETM4_ASYNC_SIZE};

enum phase { SEEKING_ASYNC, SEEKING_TRACE_INFO, DECODING };

enum element_kind {
    ELEMENT_NONE,
    /* P0 elements. */
    ELEMENT_ATOM,
    ELEMENT_EXCEPTION,
    ELEMENT_SOURCE_ADDRESS,
    ELEMENT_Q,
    ELEMENT_OTHER_P0, /* counts, but says nothing about the flow */
    ELEMENT_UNSEEN,   /* from before the sync point at which decoding began */
    /* The ones that are cancelled with the P0 element before them. */
    ELEMENT_ADDRESS,
    ELEMENT_CONTEXT,
    ELEMENT_TRACE_ON,
    ELEMENT_TRANSACTION,
    /* The ones that survive a cancellation. */
    ELEMENT_TRACE_INFO,
    ELEMENT_TIMESTAMP,
    ELEMENT_CYCLES,
    ELEMENT_INSTRUMENTATION,
};

struct element {
    uint16_t kind;
    uint16_t detail;  /* an atom's outcome, a context's first byte, flags of an exception */
    uint32_t number;  /* of an exception, a thread or a Q element's instructions */
    uint64_t address; /* or the payload; a context has its VMID above its context ID */
};

enum { SPECULATION_CAPACITY = 512 };

/* A unit may report instructions that the processor has only speculated on. Later packets then commit the
 * oldest P0 elements, cancel the newest, or say that the newest atom was mispredicted. This queue holds
 * elements until they are committed, so that the rest of the decoder sees only what really ran. States are
 * compared with memcmp, so unused elements are zero. */
struct speculation {
    uint32_t count;
    uint32_t depth; /* P0 elements that are not committed */
    struct element elements[SPECULATION_CAPACITY];
};

/* In the `detail` of an exception, or of a Q element. */
enum { ELEMENT_HAS_ADDRESS = 1, ELEMENT_ADDRESS_IS_TARGET = 2 };

/* In the `detail` of a context, above its first byte. */
enum { ELEMENT_HAS_THREAD = 1 << 8 };

struct etm4_flow {
    /* A new context is held until its address comes, because the branch that led there still ran in the old
     * context. An address is held as long as no context has said which instruction set it is in, or that a
     * sync point's address is one of traced code. */
    struct element context, address;
    struct space_id space; /* of the latest context, even if that is held */
    uint64_t vmid;         /* 1 more than the latest, if it is of any use */
    uint64_t guest_exit;   /* under a kernel at EL2, where an exception last took a guest from EL0; or 0 */
    uint8_t level;         /* the last context's first byte, without the flags of what follows it */
    bool knows_context;
    bool after_discontinuity; /* the next address follows an exception or Trace On, not a branch */
    bool after_exception;     /* it is a handler's, and so may be anywhere */
    bool awaits_sync_address, awaits_sync_time; /* after Trace Info; a checkpoint comes once both are known */
    bool is_at_checkpoint;
};

struct etm4_state {
    struct etm4_packet_context context;
    struct etm4_flow flow;
    struct space_id reported_space;
    struct element unfinished; /* an exception or Q element whose address is in the next packet */
    uint8_t phase;
    struct sync_search search;
    struct speculation queue;
};
_Static_assert(sizeof(struct etm4_state) <= FRONTEND_STATE_SIZE, "the state must fit");

struct parser {
    struct etm4_state *state;
    const struct parse_request *request;
    const struct etm_config *config;
    struct steps *steps;
    bool speculates;
    bool is_damaged; /* the current packet is bad, or asks for something impossible */
};

/* An M-profile exception that follows another with no instruction between has this return address. */
enum { M_PROFILE_TAIL_CHAIN = -2 };

static void add_message(struct parser *parser, enum note_kind kind, uint8_t detail, uint64_t value)
{
    if (parser->request->wants_messages)
        steps_note(parser->steps, (struct note){.kind = kind, .detail = detail, .value = value});
}

/* Puts the held context, if there is one, into effect. Returns whether the instruction set may have
 * changed. */
static bool apply_context(struct parser *parser)
{
    struct etm4_flow *flow = &parser->state->flow;
    const struct element context = flow->context;
    if (context.kind != ELEMENT_CONTEXT)
        return false;
    uint8_t level = context.detail & ~(ETM4_CONTEXT_HAS_ID | ETM4_CONTEXT_HAS_VMID) & 0xff;
    uint8_t changed = flow->knows_context ? level ^ flow->level : 0xff;
    if (changed & ETM4_CONTEXT_64_BIT)
        steps_note(parser->steps, (struct note){.kind = NOTE_ISA,
                                                .detail = level & ETM4_CONTEXT_64_BIT ? ISA_A64 : ISA_A32});
    if (context.detail & ELEMENT_HAS_THREAD)
        steps_note(parser->steps, (struct note){.kind = NOTE_CONTEXT, .value = context.number});
    space_id_report(&parser->state->reported_space, flow->space, true, parser->steps);
    if (changed & (ETM4_CONTEXT_LEVEL | ETM4_CONTEXT_NON_SECURE))
        add_message(parser, NOTE_LEVEL, level & ETM4_CONTEXT_LEVEL, (level & ETM4_CONTEXT_NON_SECURE) != 0);
    flow->level = level;
    flow->knows_context = true;
    flow->context = (struct element){0};
    return changed & ETM4_CONTEXT_64_BIT;
}

static bool host_is_at_el2(const struct parser *parser)
{
    const uint32_t both = TRCCONFIGR_VMID | TRCCONFIGR_VMID_IS_CONTEXT_ID;
    return (parser->config->registers[TRCCONFIGR] & both) == both;
}

/* A kernel at EL2 returns to its own EL0 and to a guest's with the same context. But a guest goes on at the
 * instruction where it was left, or at the next if the kernel has emulated that one. */
static void notice_return_to_guest(struct etm4_flow *flow, uint64_t address)
{
    enum { LONGEST_INSTRUCTION = 4 };
    bool enters_el0 = flow->context.kind == ELEMENT_CONTEXT && !(flow->context.detail & ETM4_CONTEXT_LEVEL);
    if (enters_el0 && address - flow->guest_exit <= LONGEST_INSTRUCTION) {
        flow->space.is_guest = true;
        flow->guest_exit = 0;
    }
}

static void apply_address(struct parser *parser, uint64_t address)
{
    struct etm4_flow *flow = &parser->state->flow;
    if (UNLIKELY(flow->guest_exit))
        notice_return_to_guest(flow, address);
    if (flow->after_discontinuity || !flow->knows_context) {
        apply_context(parser);
    } else if (parser->request->space_parts && !space_id_equal(flow->space, parser->state->reported_space)) {
        /* A branch into other code cannot have its target looked up with the code that it left. */
        steps_add(parser->steps, STEP_STOP, 0);
        apply_context(parser);
    }
    flow->address = (struct element){0};
    if (!flow->knows_context) {
        flow->address = (struct element){.kind = ELEMENT_ADDRESS, .address = address};
        return;
    }
    if (flow->awaits_sync_address && !flow->after_discontinuity)
        steps_note(parser->steps, (struct note){.kind = NOTE_PLACE, .address = address});
    steps_add(parser->steps, flow->after_exception ? STEP_JUMP : STEP_TARGET, step_pack_address(address));
    /* The address is given again if the instruction set changed, as its low bits then mean something else. */
    if (apply_context(parser))
        steps_add(parser->steps, STEP_JUMP, step_pack_address(address));
    flow->after_discontinuity = flow->after_exception = false;
    if (flow->awaits_sync_address) {
        steps_note(parser->steps, (struct note){.kind = NOTE_SYNC, .detail = SYNC_HERE});
        flow->awaits_sync_address = false;
        flow->is_at_checkpoint = !flow->awaits_sync_time;
    }
}

static void apply_held_address(struct parser *parser)
{
    const struct etm4_flow *flow = &parser->state->flow;
    if (flow->address.kind == ELEMENT_ADDRESS)
        apply_address(parser, flow->address.address);
}

/* A Cortex-A53 goes on writing sync points while its filter keeps it from tracing. Their addresses have no
 * context, and nothing to do with the flow. So such an address is held until more of the flow follows it. */
static void on_address(struct parser *parser, const struct element *address)
{
    struct etm4_flow *flow = &parser->state->flow;
    apply_held_address(parser);
    if (flow->awaits_sync_address && flow->context.kind != ELEMENT_CONTEXT)
        flow->address = *address;
    else
        apply_address(parser, address->address);
}

/* A kernel at EL2 has the VMID carry its thread's id. Then only guests run at EL1, and EL0 belongs to the
 * level that ran before it. Otherwise a guest is whatever runs below EL2 with a VMID other than 0. */
static void follow_space(struct parser *parser, const struct element *context)
{
    struct etm4_flow *flow = &parser->state->flow;
    bool is_under_el2 = host_is_at_el2(parser);
    unsigned level = context->detail & ETM4_CONTEXT_LEVEL;
    bool may_be_guest = level < 2 && (context->detail & ETM4_CONTEXT_NON_SECURE);
    if ((context->detail & ETM4_CONTEXT_HAS_VMID) && !parser->config->thread_in_vmid && !is_under_el2)
        flow->vmid = request_vmid(parser->request, context->address >> 32);
    if (level == 1)
        flow->guest_exit = 0;
    flow->space = request_space_id(
        parser->request,
        (struct space_id){
            .process = context->detail & ETM4_CONTEXT_HAS_ID ? (uint64_t)(uint32_t)context->address + 1
                                                             : flow->space.process,
            .machine = may_be_guest ? flow->vmid : 0,
            .is_guest = may_be_guest && (is_under_el2 ? level || flow->space.is_guest : flow->vmid > 1)});
}

static void hold_context(struct parser *parser, struct element context)
{
    struct etm4_flow *flow = &parser->state->flow;
    if (request_space_parts(parser->request))
        follow_space(parser, &context);
    context.address = 0;
    if (!(context.detail & ELEMENT_HAS_THREAD)) {
        context.detail |= flow->context.detail & ELEMENT_HAS_THREAD;
        context.number = flow->context.number;
    }
    flow->context = context;
    apply_held_address(parser);
}

static void apply_exception(struct parser *parser, const struct element *element)
{
    const struct etm_config *config = parser->config;
    struct etm4_flow *flow = &parser->state->flow;
    enum exception_family family = config->is_m_profile ? EXCEPTION_ARM_M : EXCEPTION_ARM_V8;
    bool tail_chains =
        config->is_m_profile && (uint32_t)(element->address & ~BIT(0)) == (uint32_t)M_PROFILE_TAIL_CHAIN;
    if (!(element->detail & ELEMENT_HAS_ADDRESS) || tail_chains)
        steps_add(parser->steps, STEP_LOSE, 0);
    else if (element->detail & ELEMENT_ADDRESS_IS_TARGET)
        apply_address(parser, element->address);
    else if (flow->knows_context)
        steps_add(parser->steps, STEP_UNTIL, step_pack_address(element->address));
    if (flow->space.is_guest && host_is_at_el2(parser) && !(flow->level & ETM4_CONTEXT_LEVEL))
        flow->guest_exit = element->address;
    if (parser->request->wants_interruptions && (element->detail & ELEMENT_HAS_ADDRESS))
        steps_note(parser->steps, (struct note){.kind = NOTE_INTERRUPTED, .address = element->address});
    if (config->family == ETM_ETE && element->number == ETE_TRANSACTION_FAILURE)
        add_message(parser, NOTE_TRANSACTION, TRANSACTION_ABORT, 0);
    else
        add_message(parser, NOTE_EXCEPTION, family, element->number);
}

static void apply_p0(struct parser *parser, const struct element *element)
{
    struct etm4_flow *flow = &parser->state->flow;
    apply_held_address(parser);
    if (!(element->kind == ELEMENT_EXCEPTION && (element->detail & ELEMENT_ADDRESS_IS_TARGET)))
        apply_context(parser);
    flow->address = (struct element){0};
    if (element->kind == ELEMENT_ATOM)
        steps_add_bits(parser->steps, element->detail, 1);
    else if (element->kind == ELEMENT_EXCEPTION)
        apply_exception(parser, element);
    else if (element->kind == ELEMENT_SOURCE_ADDRESS && flow->knows_context)
        steps_add(parser->steps, STEP_SOURCE, step_pack_address(element->address));
    else if (element->kind == ELEMENT_Q && flow->knows_context)
        steps_note(parser->steps, (struct note){.kind = NOTE_STEP,
                                                .detail = STEP_SKIP,
                                                .address = element->address,
                                                .value = element->number});
    flow->after_discontinuity = flow->after_exception = element->kind == ELEMENT_EXCEPTION;
}

/* Turns one committed element into steps. */
static void apply_element(struct parser *parser, const struct element *element)
{
    struct etm4_flow *flow = &parser->state->flow;
    switch (element->kind) {
    case ELEMENT_OTHER_P0:
    case ELEMENT_UNSEEN: break;
    case ELEMENT_ADDRESS: on_address(parser, element); break;
    case ELEMENT_CONTEXT: hold_context(parser, *element); break;
    case ELEMENT_TRACE_ON:
        steps_add(parser->steps, STEP_STOP, 0);
        steps_note(parser->steps, (struct note){.kind = NOTE_SYNC, .detail = SYNC_OF_STACK_ONLY});
        /* An exception whose handler is not traced has left the guest for the kernel. */
        if (flow->after_exception && host_is_at_el2(parser))
            flow->space.is_guest = false;
        flow->address = (struct element){0};
        flow->after_discontinuity = true;
        flow->after_exception = false;
        break;
    case ELEMENT_TRACE_INFO:
        flow->address = (struct element){0};
        flow->vmid = 0; /* a real one is repeated now, and one that damage made up must not last */
        flow->awaits_sync_address = true;
        flow->awaits_sync_time = parser->request->clock != CLOCK_UNUSED && etm_has_timestamps(parser->config);
        break;
    case ELEMENT_TIMESTAMP:
        steps_note(parser->steps,
                   (struct note){.kind = NOTE_TIME, .value = element->address, .address = element->address});
        flow->is_at_checkpoint = flow->awaits_sync_time && !flow->awaits_sync_address;
        flow->awaits_sync_time = false;
        break;
    case ELEMENT_CYCLES:
        steps_note(parser->steps, (struct note){.kind = NOTE_CYCLES, .value = element->address});
        break;
    case ELEMENT_TRANSACTION: add_message(parser, NOTE_TRANSACTION, (uint8_t)element->detail, 0); break;
    case ELEMENT_INSTRUMENTATION: add_message(parser, NOTE_PTWRITE, 0, element->address); break;
    default: apply_p0(parser, element); break;
    }
}

/* Whether atoms and addresses need nothing but to be added to the steps. */
static bool flow_is_steady(const struct etm4_flow *flow)
{
    return flow->knows_context && flow->context.kind != ELEMENT_CONTEXT && !flow->after_discontinuity &&
           !flow->awaits_sync_address;
}

static bool is_p0(const struct element *element)
{
    return element->kind <= ELEMENT_UNSEEN;
}

static void remove_elements(struct speculation *queue, uint32_t first, uint32_t count)
{
    struct element *elements = queue->elements;
    queue->count -= count;
    memmove(elements + first, elements + first + count, (queue->count - first) * sizeof *elements);
    memset(elements + queue->count, 0, count * sizeof *elements);
}

static void add(struct parser *parser, struct element element)
{
    struct speculation *queue = &parser->state->queue;
    if (!parser->speculates) {
        apply_element(parser, &element);
    } else if (queue->count < SPECULATION_CAPACITY) {
        queue->elements[queue->count++] = element;
        queue->depth += is_p0(&element);
    } else {
        parser->is_damaged = true;
    }
}

static void add_atoms(struct parser *parser, struct atoms atoms)
{
    if (atoms.count && !parser->speculates && flow_is_steady(&parser->state->flow))
        steps_add_bits(parser->steps, atoms.bits, atoms.count);
    else
        for (unsigned i = atoms.count; i-- > 0;)
            add(parser, (struct element){.kind = ELEMENT_ATOM, .detail = atoms.bits >> i & 1});
}

static void add_context(struct parser *parser, const struct etm4_packet *packet)
{
    bool in_vmid = parser->config->thread_in_vmid;
    bool has_thread = packet->context & (in_vmid ? ETM4_CONTEXT_HAS_VMID : ETM4_CONTEXT_HAS_ID);
    add(parser, (struct element){.kind = ELEMENT_CONTEXT,
                                 .detail = packet->context | (has_thread ? ELEMENT_HAS_THREAD : 0),
                                 .number = in_vmid ? packet->vmid
                                                   : packet->context_id >> etm_thread_shift(parser->config),
                                 .address = (uint64_t)packet->vmid << 32 | packet->context_id});
}

static void finish_element(struct parser *parser, const struct etm4_packet *packet)
{
    struct etm4_state *state = parser->state;
    state->unfinished.address = packet->address;
    state->unfinished.detail |= packet->has_address ? ELEMENT_HAS_ADDRESS : 0;
    add(parser, state->unfinished);
    state->unfinished = (struct element){0};
}

static void begin_element(struct parser *parser, enum element_kind kind, const struct etm4_packet *packet)
{
    parser->state->unfinished =
        (struct element){.kind = kind,
                         .number = (uint32_t)packet->value,
                         .detail = packet->address_is_target ? ELEMENT_ADDRESS_IS_TARGET : 0};
    if (packet->has_address)
        finish_element(parser, packet);
}

/* Reports a gap. Nothing is walked after it until a new context and address have come. */
static void lose(struct parser *parser, enum gap_cause cause)
{
    struct etm4_state *state = parser->state;
    steps_gap(parser->steps, cause);
    memset(&state->flow, 0, sizeof state->flow);
    remove_elements(&state->queue, 0, state->queue.count);
    state->queue.depth = 0;
    state->unfinished = (struct element){0};
}

static void on_trace_info(struct parser *parser, const struct etm4_packet *packet)
{
    struct etm4_state *state = parser->state;
    /* If the queue's depth disagrees with the unit's, damage has added or removed elements, and every later
     * commit would apply to the wrong ones. */
    if (parser->speculates && state->phase == DECODING && state->queue.depth != packet->speculation_depth)
        lose(parser, GAP_BAD_PACKET);
    while (parser->speculates && state->queue.depth < packet->speculation_depth && !parser->is_damaged)
        add(parser, (struct element){.kind = ELEMENT_UNSEEN});
    state->phase = DECODING;
    add(parser, (struct element){.kind = ELEMENT_TRACE_INFO});
}

static void add_elements(struct parser *parser, const struct etm4_packet *packet)
{
    struct etm4_state *state = parser->state;
    if (packet->has_context)
        add_context(parser, packet);
    add_atoms(parser, packet->atoms);
    switch (packet->kind) {
    case ETM4_TRACE_INFO: on_trace_info(parser, packet); break;
    case ETM4_TRACE_ON: add(parser, (struct element){.kind = ELEMENT_TRACE_ON}); break;
    case ETM4_OVERFLOW: lose(parser, GAP_OVERFLOW); break;
    case ETM4_DISCARD:
        if (state->queue.depth)
            lose(parser, GAP_LOST_DATA);
        break;
    case ETM4_ADDRESS:
        if (state->unfinished.kind != ELEMENT_NONE)
            finish_element(parser, packet);
        else
            add(parser, (struct element){.kind = ELEMENT_ADDRESS, .address = packet->address});
        break;
    case ETM4_IGNORE: /* in the place of an exception's address, it says that there is none */
        if (state->unfinished.kind != ELEMENT_NONE) {
            finish_element(parser, packet);
            etm4_history_push(state->context.history, 0);
        }
        break;
    case ETM4_EXCEPTION: begin_element(parser, ELEMENT_EXCEPTION, packet); break;
    case ETM4_Q: begin_element(parser, ELEMENT_Q, packet); break;
    case ETM4_SOURCE_ADDRESS:
        add(parser, (struct element){.kind = ELEMENT_SOURCE_ADDRESS, .address = packet->address});
        break;
    case ETM4_FUNCTION_RETURN: add(parser, (struct element){.kind = ELEMENT_OTHER_P0}); break;
    case ETM4_TRANSACTION_START:
        if (!(parser->config->registers[TRCIDR0] & BIT(30)))
            add(parser, (struct element){.kind = ELEMENT_OTHER_P0});
        add(parser, (struct element){.kind = ELEMENT_TRANSACTION, .detail = TRANSACTION_BEGIN});
        break;
    case ETM4_TRANSACTION_COMMIT:
        add(parser, (struct element){.kind = ELEMENT_TRANSACTION, .detail = TRANSACTION_COMMIT});
        break;
    case ETM4_INSTRUMENTATION:
        add(parser, (struct element){.kind = ELEMENT_INSTRUMENTATION, .address = packet->value});
        break;
    case ETM4_CYCLE_COUNT:
        if (parser->request->wants_cycles && packet->has_value)
            add(parser, (struct element){.kind = ELEMENT_CYCLES, .address = packet->value});
        break;
    case ETM4_TIMESTAMP:
        if (parser->request->clock != CLOCK_UNUSED)
            add(parser, (struct element){.kind = ELEMENT_TIMESTAMP, .address = packet->value});
        break;
    default: break;
    }
}

/* Applies the oldest `count` P0 elements, and the others up to the next P0 element, as none of them can be
 * cancelled any more. */
static void commit(struct parser *parser, uint32_t count)
{
    struct speculation *queue = &parser->state->queue;
    uint32_t taken = 0;
    queue->depth -= count;
    for (; taken < queue->count && (count || !is_p0(&queue->elements[taken])); taken++) {
        count -= is_p0(&queue->elements[taken]);
        apply_element(parser, &queue->elements[taken]);
    }
    if (taken)
        remove_elements(queue, 0, taken);
}

/* Drops the newest `count` P0 elements. Returns false if there are not that many. */
static bool cancel(struct speculation *queue, uint32_t count)
{
    if (count > queue->depth)
        return false;
    queue->depth -= count;
    for (uint32_t at = queue->count; count > 0;) {
        const struct element *element = &queue->elements[--at];
        count -= is_p0(element);
        if (element->kind < ELEMENT_TRACE_INFO)
            remove_elements(queue, at, 1);
    }
    return true;
}

/* Inverts the newest atom, and drops the addresses after it, which belonged to the wrong outcome. Returns
 * false if there is no atom. */
static bool mispredict(struct speculation *queue)
{
    for (uint32_t at = queue->count; at-- > 0;) {
        struct element *element = &queue->elements[at];
        if (element->kind == ELEMENT_ATOM || element->kind == ELEMENT_UNSEEN) {
            element->detail ^= element->kind == ELEMENT_ATOM;
            return true;
        }
        if (element->kind == ELEMENT_ADDRESS)
            remove_elements(queue, at, 1);
    }
    return false;
}

/* Elements beyond the unit's greatest depth are committed without a packet that says so. */
static void resolve_speculation(struct parser *parser, const struct etm4_packet *packet)
{
    struct speculation *queue = &parser->state->queue;
    uint32_t excess = queue->depth - MIN(queue->depth, parser->config->registers[TRCIDR8]);
    bool commits_too_many = packet->commit > queue->depth;
    commit(parser, commits_too_many ? 0 : MAX(packet->commit, excess));
    parser->is_damaged |=
        commits_too_many || !cancel(queue, packet->cancel) || (packet->mispredicts && !mispredict(queue));
}

/* Whether this packet is impossible between an exception or Q element and the address that completes it. */
static bool breaks_element(const struct etm4_state *state, const struct etm4_packet *packet)
{
    return packet->atoms.count || packet->kind == ETM4_EXCEPTION || packet->kind == ETM4_Q ||
           (packet->kind == ETM4_ASYNC && state->unfinished.kind == ELEMENT_EXCEPTION);
}

static void on_packet(struct parser *parser, const struct etm4_packet *packet)
{
    struct etm4_state *state = parser->state;
    parser->is_damaged = packet->kind <= ETM4_CUT ||
                         (state->unfinished.kind != ELEMENT_NONE && breaks_element(state, packet)) ||
                         (!parser->speculates && (packet->cancel || packet->mispredicts));
    if (parser->is_damaged || (state->phase != DECODING && packet->kind != ETM4_TRACE_INFO))
        return;
    add_elements(parser, packet);
    if (parser->speculates)
        resolve_speculation(parser, packet);
}

static void lose_sync(struct parser *parser, struct window *window, bool is_cut)
{
    lose(parser, is_cut ? GAP_CUT_PACKET : GAP_BAD_PACKET);
    window_leave_damage(window, window->at, is_cut, async);
    parser->state->phase = SEEKING_ASYNC;
    parser->state->search.is_reported = true;
}

static bool fits_step(uint64_t address)
{
    return !(address & 3) && step_holds_address(step_pack_address(address));
}

static bool can_scan(const struct parser *parser)
{
    const struct etm4_state *state = parser->state;
    const uint64_t *history = state->context.history;
    return parser->request->simd != SIMD_PORTABLE && !parser->speculates && state->phase == DECODING &&
           flow_is_steady(&state->flow) && state->unfinished.kind == ELEMENT_NONE &&
           !state->context.is_32_bit && fits_step(history[0]) && fits_step(history[1]) &&
           fits_step(history[2]);
}

static bool parse(void *state_bytes, const struct parse_request *request, struct window *window,
                  struct steps *steps)
{
    struct etm4_state *state = state_bytes;
    const struct etm_config *config = request->config;
    struct parser parser = {state, request, config, steps, .speculates = config->registers[TRCIDR8] != 0};
    bool has_cycles = config->registers[TRCCONFIGR] & TRCCONFIGR_CYCLE_COUNTS;
    while (window->at < window->limit && !steps_are_full(steps)) {
        if (state->phase == SEEKING_ASYNC) {
            if (!sync_search_find(&state->search, request, window, async, steps))
                continue;
            state->phase = SEEKING_TRACE_INFO;
        }
        if (window->bytes[window->at] >= 0x90 && can_scan(&parser)) {
            etm4_scan(request->simd, &state->context, has_cycles, window, steps);
            if (window->at >= window->limit || steps_are_full(steps))
                break;
        }
        struct etm4_packet packet;
        etm4_read_packet(&state->context, config, window->bytes + window->at, window->size - window->at,
                         &packet);
        steps->offset = (uint32_t)window->at;
        on_packet(&parser, &packet);
        if (parser.is_damaged)
            lose_sync(&parser, window, packet.kind == ETM4_CUT);
        else
            window->at += packet.size;
        bool is_at_checkpoint = state->flow.is_at_checkpoint;
        state->flow.is_at_checkpoint = false;
        if (is_at_checkpoint && window_can_stop(window, request, async))
            return true;
    }
    /* Only the next Trace On tells that a handler is not traced. If that is in the next segment, what
     * comes there must not be taken for the handler. */
    if (window->at >= window->size && request->has_next_segment && state->flow.after_exception)
        steps_add(steps, STEP_STOP, 0);
    return false;
}

static bool describe(void *state_bytes, const struct parse_request *request, struct window *window,
                     struct packet_text *text)
{
    struct etm4_state *state = state_bytes;
    if (state->phase == SEEKING_ASYNC && sync_search_find(&state->search, request, window, async, NULL))
        state->phase = DECODING;
    if (window->at >= window->limit)
        return false;
    struct etm4_packet packet;
    etm4_read_packet(&state->context, request->config, window->bytes + window->at, window->size - window->at,
                     &packet);
    text->at = window->at;
    text->kind = etm4_describe_packet(&packet, &text->payload);
    window->at += packet.size;
    state->phase = packet.kind > ETM4_CUT ? DECODING : SEEKING_ASYNC;
    if (state->phase == SEEKING_ASYNC)
        window_leave_damage(window, text->at, packet.kind == ETM4_CUT, async);
    return true;
}

const struct frontend etm4_frontend = {.state_size = sizeof(struct etm4_state),
                                       .get_rules = etm_get_rules,
                                       .parse = parse,
                                       .describe = describe};
