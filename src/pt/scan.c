#include "pt/scan.h"

#include "flow/scan.h"

#include <pthread.h>

#ifdef HAVE_SCAN

/* By header byte, with addresses as they stand in a step. */
struct address_form {
    uint64_t sent;  /* the bits that the packet replaces */
    uint64_t shown; /* all of them if the packet has an address */
};

static struct scan_tables tables;
static struct address_form forms[256];
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

static void make_tables(void)
{
    scan_tables_init(&tables);
    for (unsigned header = 4; header < 256; header += 2) {
        unsigned count = highest_bit(header >> 1);
        tables.meanings[header] = (struct header_meaning){(uint32_t)(header >> 1 & low_bits(count)), count};
    }
    for (unsigned form = PT_IP_NONE; form <= PT_IP_48_SIGNED; form++) {
        static const uint8_t ops[][2] = {
            {PT_HEADER_TIP, STEP_TARGET}, {PT_HEADER_TIP_PGE, STEP_ENABLE}, {PT_HEADER_TIP_PGD, STEP_LEAVE}};
        for (size_t i = 0; i < COUNT_OF(ops); i++) {
            unsigned header = form << 5 | ops[i][0];
            tables.meanings[header].value = (uint32_t)ops[i][1] << STEP_OP_SHIFT;
            forms[header] =
                (struct address_form){low_bits(16 * form) << STEP_ADDRESS_SHIFT, form ? UINT64_MAX : 0};
        }
    }
}

/* All ones where the request makes a kind of packet matter. */
struct wanted {
    uint8_t coarse_time, cut_cycles;
};

SCAN_INLINE struct packet_guesses guess(const uint8_t *bytes, const void *context)
{
    const struct wanted *wanted = context;
    byte_vector header = vector_load(bytes), second = vector_load(bytes + 1), third = vector_load(bytes + 2);
    byte_vector low = header & 15, high = header >> 4;

    /* Each bit stands for a kind of header, and is set where both nibbles allow that kind. */
    enum { TARGET = 1, ENABLE = 2, LEAVE = 4, MTC = 8, CYC = 16, LONG_CYC = 32, EVEN = 128 };
    byte_vector kind = vector_shuffle(VECTOR_TABLE(EVEN, ENABLE | LEAVE, EVEN, CYC, EVEN, 0, EVEN, LONG_CYC,
                                                   EVEN, MTC, EVEN, CYC, EVEN, TARGET, EVEN, LONG_CYC),
                                      low) &
                       (vector_shuffle(VECTOR_TABLE(LEAVE, 0, TARGET | LEAVE, ENABLE, TARGET | LEAVE,
                                                    ENABLE | MTC, TARGET | LEAVE, ENABLE),
                                       high) |
                        (EVEN | CYC | LONG_CYC));
    byte_vector no_address = VECTOR_IS(kind & (TARGET | ENABLE | LEAVE), 0);
    byte_vector is_mtc = VECTOR_IS(kind, MTC), is_long_cyc = VECTOR_IS(kind, LONG_CYC);
    byte_vector is_cyc = VECTOR_IS(kind, CYC) | is_long_cyc;
    byte_vector has_third = is_long_cyc & VECTOR_IS(second & 1, 1);

    /* PIP, VMCS and CBR, which say nothing about the flow. */
    byte_vector is_extended = VECTOR_IS(header, 2);
    byte_vector state_size = is_extended & ((VECTOR_IS(second, 0x43) & 7) | (VECTOR_IS(second, 0xc8) & 6) |
                                            (VECTOR_IS(second, 0x03) & 3));
    byte_vector may_hide_overflow = is_long_cyc & VECTOR_IS(second, 2) & VECTOR_IS(third, 0xf3);
    return (struct packet_guesses){
        .length = 1 + (high & 6 & ~no_address) + state_size - is_mtc - is_long_cyc - has_third,
        .ignored = VECTOR_IS(header, 0) | is_cyc | is_mtc | is_extended,
        .rare = VECTOR_IS(kind, 0) | (is_extended & VECTOR_IS(state_size, 0)) |
                (has_third & VECTOR_IS(third & 1, 1)) | (is_mtc & wanted->coarse_time) |
                (may_hide_overflow & wanted->cut_cycles),
    };
}

SCAN_TARGET void pt_scan(struct pt_packet_context *context, const struct parse_request *request,
                         struct window *window, struct steps *steps)
{
    const struct pt_config *config = request->config;
    const struct wanted wanted = {
        .coarse_time = request->clock == CLOCK_UNUSED ? 0 : 0xff,
        .cut_cycles = config->errata & PT_SKD007 ? 0xff : 0,
    };
    pthread_once(&tables_once, make_tables);
    const uint8_t *bytes = window->bytes;
    uint64_t address = context->last_ip << STEP_ADDRESS_SHIFT;
    struct scan scan;
    for (scan.met_rare = false; !scan.met_rare && scan_can_go_on(window, steps); window->at += scan.size) {
        scan_packets(&scan, window, &tables, guess, &wanted);
        size_t first = scan_make_steps(&scan, window, &tables, false, steps), end = steps->count;
#pragma GCC unroll 4
        for (size_t i = first; i < end; i++) {
            const uint8_t *packet = bytes + steps->offsets[i];
            const struct address_form *form = &forms[packet[0]];
            address = (address & ~form->sent) | (load64(packet) << 8 & form->sent);
            steps->words[i] |= address & form->shown;
        }
    }
    context->last_ip = step_address(address);
}

#else

void pt_scan(struct pt_packet_context *context, const struct parse_request *request, struct window *window,
             struct steps *steps)
{
    (void)context, (void)request, (void)window, (void)steps;
}

#endif
