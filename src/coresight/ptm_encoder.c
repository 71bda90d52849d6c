#include "coresight/encoder.h"

enum {
    HEADER_I_SYNC = 0x08,
    HEADER_TIMESTAMP = 0x42,
    HEADER_CONTEXT_ID = 0x6e,
    HEADER_WAYPOINT_UPDATE = 0x72,
    HEADER_EXCEPTION_RETURN = 0x76,
    HEADER_ATOMS = 0x80,
};

enum sync_reason { REASON_PERIODIC, REASON_TRACE_ON, REASON_OVERFLOW };
enum { MAX_ATOMS = 5, ASYNC_SIZE = 6 };

struct ptm_encoder {
    struct encoder base;
    struct etm_encoder_options options;
    uint32_t waypoints;
    uint32_t atoms;            /* under a leading 1; a set bit is N */
    struct place last_address; /* in a packet */
    uint64_t position;         /* where the last waypoint led */
    uint64_t timestamp, cycles_from;
    uint32_t traced_thread;
};

static struct ptm_encoder *ptm_of(struct encoder *encoder)
{
    return (struct ptm_encoder *)encoder;
}

static bool has_option(const struct ptm_encoder *ptm, uint32_t option)
{
    return ptm->options.config.registers[ETMCR] & option;
}

static void put(struct ptm_encoder *ptm, uint64_t value, size_t size)
{
    buffer_add_number(&ptm->base.out, value, size);
}

static void flush(struct encoder *encoder)
{
    struct ptm_encoder *ptm = ptm_of(encoder);
    if (ptm->atoms != 1)
        put(ptm, HEADER_ATOMS | ptm->atoms << 1, 1);
    ptm->atoms = 1;
}

/* The first byte leaves room for an atom's header, in `flags`. */
static void put_cycle_count(struct ptm_encoder *ptm, unsigned flags)
{
    if (!has_option(ptm, ETMCR_CYCLE_COUNTS))
        return;
    uint64_t count = MIN(ptm->base.time - ptm->cycles_from, UINT32_MAX);
    ptm->cycles_from = ptm->base.time;
    put(ptm, flags | (count & 15) << 2 | (count > 15) << 6, 1);
    if (count > 15)
        buffer_add_varint(&ptm->base.out, count >> 4, 28);
}

static void add_atom(struct ptm_encoder *ptm, bool passed)
{
    if (has_option(ptm, ETMCR_CYCLE_COUNTS)) {
        put_cycle_count(ptm, HEADER_ATOMS | !passed << 1);
        return;
    }
    ptm->atoms = ptm->atoms << 1 | !passed;
    if (ptm->atoms >> MAX_ATOMS)
        flush(&ptm->base);
}

/* Six bits go in the first byte and in a last one that is not the fifth, and seven in the others. Only five
 * bytes can change the instruction set. */
static void put_address(struct ptm_encoder *ptm, struct place place, bool has_exception)
{
    enum { MORE = 0x80, HAS_EXCEPTION = 0x40, IS_T32 = 0x10, IS_A32 = 0x08 };
    unsigned shift = isa_alignment_shift(place.isa);
    uint64_t bits = place.address >> shift;
    uint64_t changed =
        place.isa == ptm->last_address.isa ? bits ^ ptm->last_address.address >> shift : UINT64_MAX;
    unsigned size = changed >> 6 || has_exception ? 2 : 1;
    while (size > 1 && size < 5 && changed >> (7 * size - 2))
        size++;
    ptm->last_address = place;
    put(ptm, (size > 1 ? MORE : 0) | (bits & 63) << 1 | 1, 1);
    bits >>= 6;
    for (unsigned i = 2; i < size; i++, bits >>= 7)
        put(ptm, MORE | (bits & 127), 1);
    unsigned isa_mark = size < 5 ? 0 : place.isa == ISA_T32 ? IS_T32 : IS_A32;
    if (size > 1)
        put(ptm, (has_exception ? HAS_EXCEPTION : 0) | isa_mark | (bits & 63), 1);
}

static void put_context_id(struct ptm_encoder *ptm)
{
    static const uint8_t sizes[] = {0, 1, 2, 4};
    put(ptm, ptm->base.thread, sizes[bit_field(ptm->options.config.registers[ETMCR], 15, 14)]);
    ptm->traced_thread = ptm->base.thread;
}

static void put_timestamp(struct ptm_encoder *ptm, bool in_full)
{
    uint64_t time = ptm->base.time;
    if (!has_option(ptm, ETMCR_TIMESTAMPS))
        return;
    flush(&ptm->base);
    put(ptm, HEADER_TIMESTAMP, 1);
    etm_put_timestamp(&ptm->base.out, time, in_full ? ~time : ptm->timestamp,
                      ptm->options.config.registers[ETMCCER] & ETMCCER_64_BIT_TIME ? 64 : 48);
    put_cycle_count(ptm, 0);
    ptm->timestamp = time;
}

static void put_sync(struct ptm_encoder *ptm, struct place at, enum sync_reason reason, bool with_async)
{
    enum { ALWAYS = 1, NON_SECURE = 1 << 3 };
    flush(&ptm->base);
    if (with_async)
        put(ptm, BIT(8 * ASYNC_SIZE - 1), ASYNC_SIZE);
    put(ptm, HEADER_I_SYNC, 1);
    put(ptm, place_with_isa_bit(at), 4);
    put(ptm, reason << 5 | NON_SECURE | ALWAYS, 1);
    if (reason != REASON_PERIODIC)
        put_cycle_count(ptm, 0);
    put_context_id(ptm);
    ptm->base.returns.depth = 0;
    ptm->last_address = at;
    ptm->position = at.address;
    put_timestamp(ptm, with_async);
}

static void sync(struct encoder *encoder, struct place at)
{
    put_sync(ptm_of(encoder), at, REASON_PERIODIC, true);
}

static void start(struct encoder *encoder, struct place at, bool with_sync)
{
    put_sync(ptm_of(encoder), at, encoder->has_overflowed ? REASON_OVERFLOW : REASON_TRACE_ON, with_sync);
}

static bool step(struct encoder *encoder, const struct encoder_step *step)
{
    struct ptm_encoder *ptm = ptm_of(encoder);
    if (!insn_is(step->insn.kind, ptm->waypoints))
        return false;
    if (step->passed && etm_step_needs_address(encoder, step, has_option(ptm, ETMCR_BRANCH_BROADCAST))) {
        flush(encoder);
        put_address(ptm, step->next, false); /* it stands for the atom too */
        put_cycle_count(ptm, 0);
        put(ptm, HEADER_EXCEPTION_RETURN, step->insn.kind == INSN_SYSTEM_RETURN);
    } else {
        add_atom(ptm, step->passed);
    }
    ptm->position = step->next.address;
    if (encoder->time - ptm->timestamp >= ptm->options.timestamp_period)
        put_timestamp(ptm, false);
    return true;
}

/* An exception is a branch, so even one that stops tracing shows its vector. */
static void exception(struct encoder *encoder, const struct encoder_exception *exception)
{
    static const struct {
        uint8_t number;
        uint32_t vector;
    } kinds[] = {[CAUSE_SYSTEM_CALL] = {10, 0xffff0008},
                 [CAUSE_FAULT] = {12, 0xffff0010},
                 [CAUSE_INTERRUPT] = {14, 0xffff0018}};
    enum { NON_SECURE = 1 };
    struct ptm_encoder *ptm = ptm_of(encoder);
    struct place handler =
        exception->handler ? *exception->handler : (struct place){kinds[exception->cause].vector, ISA_A32};
    flush(encoder);
    if (exception->resume.address != ptm->position) {
        put(ptm, HEADER_WAYPOINT_UPDATE, 1);
        put_address(ptm, (struct place){exception->previous, exception->resume.isa}, false);
    }
    put_address(ptm, handler, true);
    put(ptm, kinds[exception->cause].number << 1 | NON_SECURE, 1);
    put_cycle_count(ptm, 0);
    ptm->position = handler.address;
    if (encoder->thread != ptm->traced_thread && has_option(ptm, ETMCR_CONTEXT_ID)) {
        put(ptm, HEADER_CONTEXT_ID, 1);
        put_context_id(ptm);
    }
    put_timestamp(ptm, false);
}

struct encoder *ptm_encoder_new(const struct etm_encoder_options *options)
{
    /* An overflow shows only in the I-sync packet that ends it. */
    static const struct encoder_ops ops = {.start = start,
                                           .step = step,
                                           .exception = exception,
                                           .sync = sync,
                                           .overflow = flush,
                                           .flush = flush};
    bool has_stack = options->config.registers[ETMCR] & ETMCR_RETURN_STACK;
    struct ptm_encoder *ptm =
        encoder_allocate(sizeof *ptm, &ops, options->sync_period, has_stack ? ETM_RETURN_STACK_DEPTH : 0);
    if (!ptm)
        return NULL;
    ptm->options = *options;
    ptm->waypoints = etm_waypoints(&options->config);
    ptm->atoms = 1;
    return &ptm->base;
}
