#include "coresight/etm4_scan.h"

#include "flow/scan.h"

#include <pthread.h>

#ifdef HAVE_SCAN

/* By header byte and bit 7 of the next, with addresses as they stand in a step. */
struct address_form {
    uint64_t sent;      /* the bits that the packet replaces */
    uint64_t shifted;   /* the bits of its payload that stand one place too low */
    uint64_t in_place;  /* and those that stand right; the first seven stand two too low */
    int32_t age;        /* of the address in the history that supplies the rest, negated */
    int32_t is_address; /* 0 or -1 */
};

static struct scan_tables tables;
static struct address_form forms[256][2];
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

static void add_form(uint8_t header, unsigned short_width, unsigned long_width, int age)
{
    tables.meanings[header].value = STEP_TARGET << STEP_OP_SHIFT;
    for (unsigned more = 0; more < 2; more++) {
        unsigned width = more ? long_width : short_width;
        forms[header][more] =
            (struct address_form){low_bits(width) << STEP_ADDRESS_SHIFT, width == 17 ? 0xff00 : 0x7f00,
                                  width == 17 ? 0 : ~low_bits(16), -age, -1};
    }
}

static void make_tables(void)
{
    scan_tables_init(&tables);
    for (unsigned header = 0xc0; header < 256; header++) {
        struct atoms atoms = etm4_atoms_of((uint8_t)header);
        tables.meanings[header] = (struct header_meaning){atoms.bits, atoms.count};
    }
    for (uint8_t age = 0; age < 3; age++)
        add_form(0x90 + age, 0, 0, age);
    add_form(0x95, 9, 17, 0);
    add_form(0x9a, 32, 32, 0);
    add_form(0x9d, 64, 64, 0);
}

SCAN_INLINE struct packet_guesses guess(const uint8_t *bytes, const void *unused)
{
    (void)unused;
    byte_vector header = vector_load(bytes), high = header & 0xf0;
    byte_vector address_size =
        VECTOR_IS(high, 0x90) &
        vector_shuffle(VECTOR_TABLE(1, 1, 1, 0, 0, 2, 0, 0, 0, 0, 5, 0, 0, 9), header & 15);
    byte_vector has_third = VECTOR_IS(header, 0x95) & vector_has_top_bit(vector_load(bytes + 1));
    byte_vector sign = vector_has_top_bit(vector_load(bytes + 6));
    byte_vector fits_step = VECTOR_IS(vector_load(bytes + 7), sign) & VECTOR_IS(vector_load(bytes + 8), sign);
    byte_vector is_long_cycles = VECTOR_IS(header | 1, 0x0d),
                is_cycles = VECTOR_IS(high, 0x10) | is_long_cycles;
    byte_vector is_atoms = header & (header + header);
    return (struct packet_guesses){
        .length = vector_max(address_size, 1 - is_long_cycles) - has_third,
        .ignored = is_cycles,
        .rare =
            (VECTOR_IS(address_size, 0) & ~(is_atoms | is_cycles)) | (VECTOR_IS(header, 0x9d) & ~fits_step),
    };
}

SCAN_TARGET void etm4_scan(struct etm4_packet_context *context, struct window *window, struct steps *steps)
{
    pthread_once(&tables_once, make_tables);
    const uint8_t *bytes = window->bytes;
    uint64_t history[3 + SCAN_SPAN + 1];
    struct scan scan;
    for (scan.met_rare = false; !scan.met_rare && scan_can_go_on(window, steps); window->at += scan.size) {
        uint64_t *newest = history + 2;
        for (int age = 0; age < 3; age++)
            newest[-age] = context->history[age] << STEP_ADDRESS_SHIFT;
        scan_packets(&scan, window, &tables, guess, NULL);
        size_t first = scan_make_steps(&scan, window, &tables, true, steps), end = steps->count;
#pragma GCC unroll 2
        for (size_t i = first; i < end; i++) {
            const uint8_t *packet = bytes + steps->offsets[i];
            uint64_t payload = load64(packet + 1);
            const struct address_form *form = &forms[packet[0]][packet[1] >> 7];
            uint64_t sent = (payload & 0x7f) * 4 + (payload & form->shifted) * 2 + (payload & form->in_place);
            uint64_t address = (newest[form->age] & ~form->sent) | (sent << STEP_ADDRESS_SHIFT & form->sent);
            newest[1] = address;
            newest -= form->is_address;
            steps->words[i] |= address & (uint64_t)form->is_address;
        }
        for (int age = 0; age < 3; age++)
            context->history[age] = step_address(newest[-age]);
    }
}

#else

void etm4_scan(struct etm4_packet_context *context, struct window *window, struct steps *steps)
{
    (void)context, (void)window, (void)steps;
}

#endif
