/* Intel PT's front end, which turns packets into steps.
 *
 * TNT and TIP packets map onto steps directly. The work is in packets whose meaning depends on their
 * neighbours. A FUP gives the address of an event that no instruction caused: if a TIP follows, the event was
 * an interrupt and the TIP is its handler, while after PTW, MODE or OVF it stands alone. Between PSB and
 * PSBEND (the "PSB+") packets restate the current state and report no event at all.
 *
 * This file reads one packet at a time and handles every case. Whenever the state is ordinary, it lets the
 * vector parsers (scan.c) run ahead until they meet a packet that they leave to it. */
#include "proto/pt/clock.h"

static const struct sync_pattern psb = {pt_psb, PT_PSB_SIZE};

/* What the next FUP or TIP means. */
enum expectation {
    EXPECT_ANYTHING,
    EXPECT_LONE_FUP,     /* a FUP only says where something happened, and no TIP follows from it */
    EXPECT_RESUME,       /* after OVF: a FUP says where tracing goes on */
    EXPECT_ABORT,        /* a FUP says where a transaction failed */
    EXPECT_ASYNC_TARGET, /* a TIP or TIP.PGD belongs to the FUP before it, and to no instruction */
};

struct pt_state {
    struct pt_packet_context context;
    struct pt_clock clock;
    uint64_t reported_time; /* the last time put into steps; the clock may be ahead of it */
    uint64_t cycles;        /* that are not yet put into steps */
    uint64_t psb_ip;        /* the FUP of the current PSB+ */
    struct note message;    /* held until the FUP that says at which instruction it happened */
    struct space_id space;  /* as the packets give it, in which the VMCS outlasts its guest's turn */
    struct space_id reported_space;
    bool holds_space;  /* a PIP takes effect at the next address */
    bool doubts_guest; /* the current PSB+ began in a guest, and has had no PIP yet */
    uint8_t psb_ratio; /* the CBR of the current PSB+, which may come before its time */
    uint8_t expectation;
    uint8_t isa, next_isa; /* MODE.Exec takes effect at the next address */
    bool synced, in_psb_plus, has_psb_ip, in_transaction;
    struct sync_search search;
};
_Static_assert(sizeof(struct pt_state) <= FRONTEND_STATE_SIZE, "the state must fit");

struct parser {
    struct pt_state *state;
    const struct parse_request *request;
    const struct pt_config *config;
    struct window *window; /* already past the current packet */
    struct steps *steps;
    bool ends_batch;
    unsigned filler; /* the kinds of packet that may be skipped now */
};

static void get_rules(const void *config, struct flow_rules *rules, enum isa *first_isa)
{
    const struct pt_config *pt = config;
    *rules = (struct flow_rules){
        .block_enders =
            INSNS_BRANCH | 1 << INSN_SYSTEM_CALL | 1 << INSN_SYSTEM_RETURN | 1 << INSN_SET_PAGE_TABLE,
        .returns = pt->no_return_compression ? RETURNS_TRACED : RETURNS_COMPRESSED,
        .walk = &pt_walk_rules,
        .filter_count = pt->filter_count,
    };
    memcpy(rules->filters, pt->filters, rules->filter_count * sizeof *pt->filters);
    *first_isa = ISA_X86_64;
}

static size_t lookahead_size(const struct window *window)
{
    return MIN(window->size - window->at, WINDOW_LOOKAHEAD - PT_PSB_SIZE);
}

/* Looks ahead for a sign that tracing is off: a TIP.PGE or PSBEND before any other packet about the flow. A
 * FUP normally means that tracing is on, but errata BDM70 and APL12 send one when it is not. */
static bool tracing_is_off(const struct parser *parser)
{
    struct pt_packet_context context = parser->state->context;
    const uint8_t *bytes = parser->window->bytes + parser->window->at;
    struct pt_packet packet;
    for (size_t at = 0, size = lookahead_size(parser->window); at < size; at += packet.size) {
        pt_read_packet(&context, parser->config->errata, bytes + at, size - at, &packet);
        if (packet.kind == PT_TIP_PGE || packet.kind == PT_PSBEND)
            return true;
        if (packet.kind == PT_OVF || (packet.kind <= PT_FUP && packet.kind != PT_PAD))
            return false;
    }
    return false;
}

/* Inside the quiet range of the request, times are left out. The batch ends at the first one beyond it. */
static void add_time(struct parser *parser, uint64_t time)
{
    const struct parse_request *request = parser->request;
    uint64_t coarse = parser->state->clock.coarse;
    bool is_quiet = coarse >= request->quiet_from && coarse < request->quiet_until;
    parser->ends_batch |= request->quiet_until && !is_quiet;
    parser->state->reported_time = time;
    if (time && (!is_quiet || parser->state->in_psb_plus))
        steps_note(parser->steps, (struct note){.kind = NOTE_TIME, .value = time, .address = coarse});
}

static bool has_unreported_time(const struct parser *parser)
{
    return parser->state->reported_time != parser->state->clock.now;
}

static void report_time(struct parser *parser)
{
    if (parser->state->cycles)
        steps_note(parser->steps, (struct note){.kind = NOTE_CYCLES, .value = parser->state->cycles});
    parser->state->cycles = 0;
    if (has_unreported_time(parser))
        add_time(parser, parser->state->clock.now);
}

static void release_message(struct parser *parser)
{
    struct pt_state *state = parser->state;
    if (state->message.kind != NOTE_END && parser->request->wants_messages)
        steps_note(parser->steps, state->message);
    memset(&state->message, 0, sizeof state->message);
}

static void hold_message(struct parser *parser, enum note_kind kind, unsigned detail, uint64_t value)
{
    release_message(parser);
    parser->state->message.kind = kind;
    parser->state->message.detail = (uint8_t)detail;
    parser->state->message.value = value;
}

static void apply_mode(struct parser *parser)
{
    struct pt_state *state = parser->state;
    if (state->isa != state->next_isa)
        steps_note(parser->steps, (struct note){.kind = NOTE_ISA, .detail = state->next_isa});
    state->isa = state->next_isa;
}

/* A PIP is of no use if it names the machine that is known to run, unless processes are told apart. */
static unsigned skipped_filler(const struct parser *parser)
{
    const struct pt_state *state = parser->state;
    unsigned parts = request_space_parts(parser->request), pips = 0;
    if (!parts)
        pips = PT_FILLER_HOST_PIP | PT_FILLER_GUEST_PIP;
    else if (!(parts & SPACE_PROCESS) && !state->doubts_guest)
        pips = state->space.is_guest ? PT_FILLER_GUEST_PIP : PT_FILLER_HOST_PIP;
    return pips | (parts & SPACE_MACHINE ? 0 : PT_FILLER_VMCS) |
           (parser->request->wants_power ? 0 : PT_FILLER_CBR);
}

static void set_guest_doubt(struct parser *parser, bool doubts_guest)
{
    parser->state->doubts_guest = doubts_guest;
    parser->filler = skipped_filler(parser);
}

static void report_space(struct parser *parser)
{
    struct pt_state *state = parser->state;
    struct space_id now = state->space;
    now.machine = now.is_guest ? now.machine : 0;
    space_id_report(&state->reported_space, now, false, parser->steps);
    state->holds_space = false;
}

/* A PIP belongs to a write to CR3, or else to the entry to a guest, or the exit, that the next TIP reports.
 */
static void on_page_table(struct parser *parser, uint64_t payload)
{
    struct pt_state *state = parser->state;
    state->space = request_space_id(
        parser->request, (struct space_id){(payload >> 1 << 5) + 1, state->space.machine, payload & 1});
    set_guest_doubt(parser, false);
    bool changes_machine = state->space.is_guest != state->reported_space.is_guest;
    if (state->in_psb_plus || !(changes_machine || state->space.process))
        return;
    state->holds_space = changes_machine || state->expectation == EXPECT_ASYNC_TARGET;
    if (state->holds_space)
        return;
    steps_add(parser->steps, STEP_NEW_PAGE_TABLE, 0);
    report_space(parser);
}

static void add_power(struct parser *parser, enum power_change change, uint64_t value)
{
    struct pt_state *state = parser->state;
    if (!parser->request->wants_power)
        return;
    if (state->in_psb_plus && change == POWER_FREQUENCY)
        state->psb_ratio = (uint8_t)value;
    else
        steps_note(parser->steps, (struct note){NOTE_POWER, change, state->clock.now, value});
}

/* While tracing is off, sync points follow one another, and only the first and the last matter. If the last
 * two steps are such sync points, this drops the second to make way for the next. */
static void drop_idle_sync(struct steps *steps)
{
    if (steps->count < 2 || steps->note_count < 2 || steps->bits != STEP_NO_BITS)
        return;
    for (size_t back = 1; back <= 2; back++) {
        const struct note *note = &steps->notes[steps->note_count - back];
        if (step_op(steps->words[steps->count - back]) != STEP_NOTE || note->kind != NOTE_SYNC ||
            note->detail != SYNC_NOT_TRACING)
            return;
    }
    steps->count--;
    steps->note_count--;
}

static void end_psb_plus(struct parser *parser)
{
    struct pt_state *state = parser->state;
    bool is_tracing = state->has_psb_ip && !tracing_is_off(parser);
    /* A processor that sends PIPs at all sends one in each PSB+ while it traces. So a guest that is not named
     * again was made up by damage, and nothing else would ever end it. */
    if (state->doubts_guest) {
        state->space.is_guest = !is_tracing;
        set_guest_doubt(parser, false);
    }
    report_space(parser);
    if (!is_tracing)
        drop_idle_sync(parser->steps);
    steps_note(parser->steps, (struct note){.kind = NOTE_SYNC,
                                            .detail = is_tracing ? SYNC_AT_ADDRESS : SYNC_NOT_TRACING,
                                            .address = state->psb_ip});
    apply_mode(parser);
    add_time(parser, state->clock.now);
    state->in_psb_plus = state->has_psb_ip = false;
    if (state->psb_ratio)
        add_power(parser, POWER_FREQUENCY, state->psb_ratio);
    state->psb_ip = state->psb_ratio = 0;
}

static void on_fup(struct parser *parser, const struct pt_packet *packet)
{
    struct pt_state *state = parser->state;
    if (state->in_psb_plus) {
        state->has_psb_ip = packet->detail != PT_IP_NONE;
        state->psb_ip = packet->value;
        return;
    }
    enum expectation expectation = state->expectation;
    bool last_branch_may_be_wrong = expectation == EXPECT_ABORT && (parser->config->errata & PT_BDM64);
    if (packet->detail != PT_IP_NONE && !(expectation == EXPECT_RESUME && tracing_is_off(parser)))
        steps_add(parser->steps, last_branch_may_be_wrong ? STEP_UNTIL_OR_JUMP : STEP_UNTIL, packet->value);
    if (state->message.kind == NOTE_PTWRITE && packet->detail != PT_IP_NONE)
        state->message.address = packet->value;
    bool stands_alone = expectation == EXPECT_LONE_FUP || expectation == EXPECT_RESUME;
    if (parser->request->wants_interruptions && !stands_alone && packet->detail != PT_IP_NONE)
        steps_note(parser->steps, (struct note){.kind = NOTE_INTERRUPTED, .address = packet->value});
    report_time(parser);
    state->expectation = stands_alone ? EXPECT_ANYTHING : EXPECT_ASYNC_TARGET;
    if (stands_alone)
        apply_mode(parser);
    if (stands_alone || expectation == EXPECT_ABORT)
        release_message(parser);
}

/* A branch into other code cannot have its target looked up with the code that it left. So tracing stops at
 * that branch, and starts again in the new address space. */
static void add_target(struct parser *parser, enum step_op op, uint64_t address)
{
    if (parser->state->holds_space && parser->request->space_parts) {
        if (op == STEP_TARGET)
            steps_add(parser->steps, STEP_LEAVE, 0);
        op = op == STEP_TARGET ? STEP_ENABLE : op;
        report_space(parser);
    } else if (parser->state->holds_space && op != STEP_TARGET) {
        report_space(parser);
    }
    steps_add(parser->steps, op, address);
}

static void on_tip(struct parser *parser, const struct pt_packet *packet)
{
    struct pt_state *state = parser->state;
    bool is_async = state->expectation == EXPECT_ASYNC_TARGET;
    if (is_async && packet->kind == PT_TIP && state->message.kind == NOTE_END)
        hold_message(parser, NOTE_EXCEPTION, EXCEPTION_X86, 0);
    release_message(parser);
    if (packet->kind == PT_TIP_PGE && parser->request->wants_restarts)
        steps_note(parser->steps, (struct note){.kind = NOTE_RESTART});
    if (packet->kind == PT_TIP_PGD && is_async)
        steps_add(parser->steps, parser->config->errata & PT_SKD022 ? STEP_STOP_OR_ENTER : STEP_STOP, 0);
    else if (packet->kind == PT_TIP_PGD)
        steps_add(parser->steps, STEP_LEAVE, packet->value);
    else if (packet->detail == PT_IP_NONE)
        steps_gap(parser->steps, GAP_NO_ADDRESS);
    else if (packet->kind == PT_TIP_PGE)
        add_target(parser, STEP_ENABLE, packet->value);
    else
        add_target(parser, is_async ? STEP_JUMP : STEP_TARGET, packet->value);
    if (state->holds_space)
        report_space(parser);
    apply_mode(parser);
    state->expectation = EXPECT_ANYTHING;
}

/* Splits a long TNT packet into steps, marked to tell the walker that deferred TIPs may come after all of
 * them. */
static void add_long_outcomes(struct steps *steps, uint64_t bits, unsigned count)
{
    steps_flush(steps);
    while (count) {
        unsigned now = MIN(count, STEP_FIELD_BITS);
        count -= now;
        steps->bits = (uint32_t)(BIT(now) | (bits >> count & low_bits(now)));
        steps_put(steps, STEP_BITS, 1);
    }
}

static void on_transaction(struct parser *parser, uint64_t payload)
{
    struct pt_state *state = parser->state;
    bool aborts = payload & 2, begins = payload & 1;
    if (!state->in_psb_plus) {
        state->expectation = aborts ? EXPECT_ABORT : EXPECT_LONE_FUP;
        if (aborts)
            hold_message(parser, NOTE_TRANSACTION, TRANSACTION_ABORT, 0);
        else if (begins != state->in_transaction)
            hold_message(parser, NOTE_TRANSACTION, begins ? TRANSACTION_BEGIN : TRANSACTION_COMMIT, 0);
    }
    state->in_transaction = begins;
}

/* A coarse time is reported at once. A cycle-accurate one is held back for place_unreported_time. */
static void on_time(struct parser *parser, const struct pt_packet *packet)
{
    struct pt_state *state = parser->state;
    bool is_fine = parser->request->clock == CLOCK_FINE;
    if (!is_fine && (packet->kind < PT_TSC || packet->kind > PT_MTC))
        return;
    uint64_t before = state->clock.now, coarse_before = state->clock.coarse;
    bool can_calibrate = packet->kind == PT_MTC && state->clock.follows_cyc;
    pt_clock_update(&state->clock, parser->config, packet);
    if (can_calibrate)
        pt_clock_calibrate(&state->clock, parser->config, state->context,
                           parser->window->bytes + parser->window->at, lookahead_size(parser->window));
    if (state->in_psb_plus)
        return;
    if (!is_fine || !state->reported_time) {
        if (state->clock.now != before || state->clock.coarse != coarse_before)
            add_time(parser, state->clock.now);
    } else if (state->clock.coarse != coarse_before) {
        add_time(parser, state->reported_time);
    }
}

/* The cycles before TIP.PGE or OVF passed while nothing was traced. */
static void count_cycles(struct pt_state *state, const struct pt_packet *packet)
{
    if (packet->kind == PT_CYC)
        state->cycles += packet->value;
    else if (packet->kind == PT_TIP_PGE || packet->kind == PT_OVF)
        state->cycles = 0;
}

/* Timing packets give the time of the next branch, and the instructions that lead up to it ran earlier. So
 * the walker is first sent up to that branch, and only then told the time. */
static void place_unreported_time(struct parser *parser, const struct pt_packet *packet)
{
    bool leaves_at_branch = packet->kind == PT_TIP_PGD && !packet->value && !parser->config->filter_count;
    /* Such a packet is a gap, and proves nothing about what ran before it. */
    bool lacks_target = packet->kind == PT_TIP && packet->detail == PT_IP_NONE;
    bool is_branch = (packet->kind >= PT_TNT8 && packet->kind <= PT_TIP && !lacks_target) || leaves_at_branch;
    if (is_branch && parser->state->expectation != EXPECT_ASYNC_TARGET && !parser->state->in_psb_plus)
        steps_approach(parser->steps);
    if (packet->kind <= PT_TIP_PGD || packet->kind == PT_OVF || (packet->kind == PT_PTW && !packet->has_fup))
        report_time(parser);
}

static void lose_sync(struct parser *parser, const struct pt_packet *packet)
{
    bool is_cut = packet->kind == PT_CUT;
    steps_gap(parser->steps, is_cut ? GAP_CUT_PACKET : GAP_BAD_PACKET);
    window_leave_damage(parser->window, parser->window->at - packet->size, is_cut, psb);
    parser->state->synced = parser->state->in_psb_plus = false;
    parser->state->search.is_reported = true;
}

static void on_packet(struct parser *parser, const struct pt_packet *packet)
{
    enum { CFE_INTERRUPT = 1, CFE_SOFTWARE_INTERRUPT = 14 };
    struct pt_state *state = parser->state;
    bool is_flow = packet->kind >= PT_TNT8 && packet->kind <= PT_TIP_PGD;
    switch (is_flow && state->in_psb_plus ? PT_BAD : packet->kind) {
    case PT_BAD:
    case PT_CUT: lose_sync(parser, packet); break;
    case PT_TNT8:
    case PT_TNT64:
        release_message(parser);
        (packet->kind == PT_TNT8 ? steps_add_bits : add_long_outcomes)(parser->steps, packet->value,
                                                                       packet->detail);
        state->expectation = EXPECT_ANYTHING;
        break;
    case PT_TIP:
    case PT_TIP_PGE:
    case PT_TIP_PGD: on_tip(parser, packet); break;
    case PT_FUP: on_fup(parser, packet); break;
    case PT_PSB:
        release_message(parser);
        state->in_psb_plus = true;
        state->has_psb_ip = false;
        state->expectation = EXPECT_ANYTHING;
        if (state->space.is_guest)
            set_guest_doubt(parser, true);
        break;
    case PT_OVF:
        steps_gap(parser->steps, GAP_OVERFLOW);
        report_space(parser);
        state->in_psb_plus = false;
        state->expectation = EXPECT_RESUME;
        break;
    case PT_MODE_EXEC:
        state->next_isa = packet->value & 1 ? ISA_X86_64 : packet->value & 2 ? ISA_X86_32 : ISA_X86_16;
        if (!state->in_psb_plus && state->expectation == EXPECT_ANYTHING)
            state->expectation = EXPECT_LONE_FUP;
        break;
    case PT_MODE_TSX: on_transaction(parser, packet->value); break;
    case PT_PIP: on_page_table(parser, packet->value); break;
    case PT_VMCS:
        state->space.machine = parser->request->space_parts & SPACE_MACHINE ? (packet->value << 12) + 1 : 0;
        break;
    case PT_CBR: add_power(parser, POWER_FREQUENCY, packet->value & 0xff); break;
    case PT_MWAIT: add_power(parser, POWER_REQUEST, packet->value); break;
    case PT_PWRE: add_power(parser, POWER_SLEEP, packet->value); break;
    case PT_EXSTOP: add_power(parser, POWER_STOP, 0); break;
    case PT_PWRX: add_power(parser, POWER_WAKE, packet->value); break;
    case PT_PTW:
        hold_message(parser, NOTE_PTWRITE, 0, packet->value);
        if (!packet->has_fup)
            release_message(parser);
        break;
    case PT_CFE:
        if ((packet->value & 31) == CFE_INTERRUPT || (packet->value & 31) == CFE_SOFTWARE_INTERRUPT)
            hold_message(parser, NOTE_EXCEPTION, EXCEPTION_X86_VECTOR, packet->value >> 8);
        break;
    default: break;
    }
    if (packet->has_fup)
        state->expectation = EXPECT_LONE_FUP;
}

static bool find_sync(struct pt_state *state, const struct parse_request *request, struct window *window,
                      struct steps *steps)
{
    state->synced = sync_search_find(&state->search, request, window, psb, steps);
    /* A PSB is a pair of bytes repeated, and the packet before it may end with that pair. If the pattern goes
     * on, and not as a second whole PSB, the real PSB starts later. */
    const uint8_t *found = window->bytes + window->at;
    if (state->synced && window->at + PT_PSB_SIZE + 2 <= window->size &&
        load16(found + PT_PSB_SIZE) == load16(pt_psb) &&
        (window->at + 2 * (size_t)PT_PSB_SIZE > window->size ||
         memcmp(found + PT_PSB_SIZE, pt_psb, PT_PSB_SIZE) != 0)) {
        window->at += 2;
        state->synced = false;
    }
    return state->synced;
}

/* Whether a vector parser can take over. It is not worth starting at padding or at an extended packet. */
static bool can_scan(const struct parser *parser)
{
    const struct pt_state *state = parser->state;
    uint8_t header = parser->window->bytes[parser->window->at];
    bool needs_every_packet =
        parser->request->wants_restarts ||
        (parser->request->clock == CLOCK_FINE &&
         (state->clock.cycles || state->clock.follows_cyc || has_unreported_time(parser)));
    return header != 0 && header != 2 && parser->request->simd != SIMD_PORTABLE && !needs_every_packet &&
           !state->in_psb_plus && state->expectation == EXPECT_ANYTHING && state->message.kind == NOTE_END &&
           state->isa == state->next_isa && !state->holds_space && !state->context.block_item_size &&
           step_holds_address(state->context.last_ip);
}

static void scan(struct parser *parser)
{
    struct pt_state *state = parser->state;
    const struct parse_request *request = parser->request;
    struct idle_mtcs idle = pt_clock_allow_idle(
        &state->clock, parser->config, state->clock.coarse >= request->quiet_from ? request->quiet_until : 0);
    pt_scan(&state->context, &idle, request, parser->window, parser->steps);
    if (idle.passed) {
        pt_clock_catch_up(&state->clock, parser->config, &idle);
        state->reported_time = state->clock.now;
    }
}

static bool parse(void *state_bytes, const struct parse_request *request, struct window *window,
                  struct steps *steps)
{
    struct pt_state *state = state_bytes;
    struct parser parser = {state, request, request->config, window, .steps = steps};
    parser.filler = skipped_filler(&parser);
    size_t filler_limit = MIN(window->limit, window->size - MIN(window->size, PT_FILLER_MARGIN));
    while (window->at < window->limit && !steps_are_full(steps) && !parser.ends_batch) {
        if (!state->synced && !find_sync(state, request, window, steps))
            continue;
        if (can_scan(&parser)) {
            scan(&parser);
            if (window->at >= window->limit)
                break;
        }
        if (request->clock != CLOCK_FINE && window->bytes[window->at] <= 2) {
            size_t start = window->at;
            window->at = pt_skip_filler(window->bytes, start, filler_limit, parser.filler);
            if (window->at != start && (!state->in_psb_plus || window->at >= window->limit))
                continue;
        }
        struct pt_packet packet;
        pt_read_packet(&state->context, parser.config->errata, window->bytes + window->at,
                       window->size - window->at, &packet);
        steps->offset = (uint32_t)window->at;
        window->at += packet.size;
        if (packet.kind == PT_PAD)
            continue;
        if (request->clock != CLOCK_UNUSED)
            on_time(&parser, &packet);
        if (UNLIKELY(request->wants_cycles))
            count_cycles(state, &packet);
        if (has_unreported_time(&parser) || state->cycles)
            place_unreported_time(&parser, &packet);
        if (packet.kind == PT_PSBEND && state->in_psb_plus) {
            end_psb_plus(&parser);
            if (window->at >= request->checkpoint_from)
                return true;
        }
        on_packet(&parser, &packet);
    }
    if (window->at >= window->size)
        report_time(&parser);
    return false;
}

static bool describe(void *state_bytes, const struct parse_request *request, struct window *window,
                     struct packet_text *text)
{
    struct pt_state *state = state_bytes;
    const struct pt_config *config = request->config;
    while (window->at < window->limit && !state->synced)
        find_sync(state, request, window, NULL);
    if (window->at >= window->limit)
        return false;
    struct pt_packet packet;
    pt_read_packet(&state->context, config->errata, window->bytes + window->at, window->size - window->at,
                   &packet);
    text->at = window->at;
    text->kind = pt_describe_packet(&packet, &text->payload);
    window->at += packet.size;
    state->synced = packet.kind > PT_CUT;
    if (!state->synced)
        window_leave_damage(window, text->at, packet.kind == PT_CUT, psb);
    return true;
}

const struct frontend pt_frontend = {
    .state_size = sizeof(struct pt_state), .get_rules = get_rules, .parse = parse, .describe = describe};
