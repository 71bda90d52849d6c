#include "support/sites.h"

#include "support/random.h"

enum { TIP = 0x6d, TIP_ENABLE = 0x71, TIP_DISABLE = 0x01, FUP = 0x7d, VISITS_PER_SYNC = 500 };

const uint8_t *sites_code(void)
{
#define EIGHT(text) text text text text text text text text
    return (const uint8_t *)EIGHT(EIGHT("\x74\x02\x90\x90\xff\xe0\xcc\xcc"));
}

static void add_address(struct buffer *trace, uint8_t header, uint64_t site)
{
    buffer_add_byte(trace, header);
    buffer_add_number(trace, SITES_AT + site * SITE_SIZE, 6);
}

static void add_sync(struct buffer *trace, uint64_t site, bool is_tracing)
{
    buffer_add_text(trace, EIGHT("\x02\x82") "\x99\x01");
    if (is_tracing)
        add_address(trace, FUP, site);
    buffer_add_text(trace, "\x02\x23");
    if (!is_tracing)
        add_address(trace, TIP_ENABLE, site);
}

struct visits *visits_make(uint64_t seed, unsigned count)
{
    struct visits *visits = calloc(1, sizeof *visits);
    struct random random = {seed << 32};
    uint64_t site = random_below(&random, SITE_COUNT);
    for (unsigned i = 0; visits && i < count; i++) {
        if (i % VISITS_PER_SYNC == 0)
            add_sync(&visits->trace, site, i > 0);
        uint64_t is_taken = random_below(&random, 2), next = random_below(&random, SITE_COUNT);
        buffer_add_byte(&visits->trace, (uint8_t)((2 | is_taken) << 1));
        if (i + 1 < count)
            add_address(&visits->trace, TIP, next);
        else
            buffer_add_byte(&visits->trace, TIP_DISABLE);
        visits->instructions += is_taken ? 2 : 4;
        visits->branches += 1 + is_taken;
        visits->conditions[site][is_taken]++;
        visits->jumps[site][next] += i + 1 < count;
        site = next;
    }
    return visits;
}

void visits_free(struct visits *visits)
{
    buffer_free(&visits->trace);
    free(visits);
}

struct unspool_capture *sites_open(const struct visits *visits)
{
    const struct unspool_code code = {.size = sizeof code,
                                      .bytes = sites_code(),
                                      .byte_count = SITE_COUNT * SITE_SIZE,
                                      .address = SITES_AT};
    const struct unspool_capture_options options = {
        .size = sizeof options, .protocol = UNSPOOL_PROTOCOL_PT, .code = &code, .code_count = 1};
    return unspool_capture_open_memory(visits ? visits->trace.bytes : NULL, visits ? visits->trace.size : 0,
                                       &options, NULL);
}
