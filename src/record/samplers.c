#include "record/samplers.h"

#include "base/number.h"
#include "record/setup.h"

#include <linux/hw_breakpoint.h>
#include <stdio.h>

#define TRACEPOINTS "/sys/kernel/tracing/events"

/* A record's size has 16 bits. The frequency is perf's. */
enum { LARGEST_AUX_SAMPLE = 60 << 10, DEFAULT_FREQUENCY = 4000 };

bool aux_action_parse(const char *text, uint64_t *action, struct error *error)
{
    static const char *const names[] = {"start-paused", "pause", "resume"}; /* in the order of their bits */
    for (size_t i = 0; text && i < COUNT_OF(names); i++) {
        if (strcmp(text, names[i]) == 0) {
            *action = BIT(i);
            return true;
        }
    }
    return FAIL(error, "aux-action is start-paused for the trace, and pause or resume for another event");
}

void event_attr_set_aux_action(union event_attr *attr, uint64_t action)
{
    memcpy((uint8_t *)attr + AUX_ACTION_AT, &(uint32_t){(uint32_t)action}, sizeof(uint32_t));
}

/* A term that is not about sampling belongs to the event's PMU, and goes to `others`. */
static bool take_term(struct sampler *sampler, char *term, struct buffer *others, struct error *error)
{
    char *value = term, *name = strsep(&value, "=");
    uint64_t *number = strcmp(name, "period") == 0            ? &sampler->period
                       : strcmp(name, "freq") == 0            ? &sampler->frequency
                       : strcmp(name, "aux-sample-size") == 0 ? &sampler->aux_size
                                                              : NULL;
    if (number)
        return (value && parse_number(value, number) && *number) ||
               FAIL(error, "%s takes a number above 0", name);
    if (strcmp(name, "aux-action") == 0)
        return aux_action_parse(value, &sampler->aux_action, error);
    if (name[0])
        buffer_printf(others, "%s%s%s%s", others->size ? "," : "", name, value ? "=" : "",
                      value ? value : "");
    return true;
}

/* Takes the terms about sampling, and puts what is left of the event into `plain`. */
static bool take_terms(struct sampler *sampler, struct buffer *plain, struct error *error)
{
    AUTO_FREE char *copy = strdup(sampler->spec);
    AUTO(buffer_free) struct buffer others = {0};
    char *rest = copy, *name = strsep(&rest, "/"), *terms = strsep(&rest, "/");
    if (!copy)
        return FAIL_MEMORY(error);
    if (terms && !rest)
        return FAIL(error, "the slash after the terms is missing");
    while (terms)
        if (!take_term(sampler, strsep(&terms, ","), &others, error))
            return false;
    buffer_add_text(plain, name);
    if (others.size)
        buffer_printf(plain, "/%s/%s", buffer_text(&others), rest);
    for (; !others.size && rest && *rest; rest++)
        if (*rest != ':')
            buffer_printf(plain, *rest == 'h' ? ":hv" : ":%c", *rest);
    return true;
}

/* `text` is ADDRESS[:ACCESS], where the access is x, w or rw. */
static bool encode_breakpoint(char *text, struct event_part *part, struct error *error)
{
    uint64_t address;
    bool has_address = parse_number(strsep(&text, ":"), &address);
    const char *access = text ? strsep(&text, ":") : "rw";
    part->attr = event_attr_of(PERF_TYPE_BREAKPOINT, 0);
    struct perf_event_attr *attr = &part->attr.fields;
    attr->bp_type = strcmp(access, "x") == 0    ? HW_BREAKPOINT_X
                    : strcmp(access, "w") == 0  ? HW_BREAKPOINT_W
                    : strcmp(access, "rw") == 0 ? HW_BREAKPOINT_RW
                                                : HW_BREAKPOINT_EMPTY;
    attr->bp_addr = has_address ? address : 0;
    attr->bp_len = attr->bp_type == HW_BREAKPOINT_X ? CODE_BREAKPOINT_LENGTH : HW_BREAKPOINT_LEN_4;
    return (has_address && attr->bp_type) || FAIL(error, "a breakpoint is mem:ADDRESS, with :x, :w or :rw");
}

static bool find_tracepoint(const char *name, struct event_part *part)
{
    const char *colon = strchr(name, ':');
    uint64_t id;
    if (!colon ||
        !system_read_number(TRACEPOINTS, text_printf("%.*s/%s/id", (int)(colon - name), name, colon + 1).text,
                            10, &id))
        return false;
    part->attr = event_attr_of(PERF_TYPE_TRACEPOINT, id);
    return true;
}

/* Whether what follows a colon is a name, rather than some of perf's modifiers. */
static bool looks_like_tracepoint(const char *name)
{
    const char *rest = strchr(name, ':');
    return rest && !strpbrk(name, "/=") && rest[1] != ':' && rest[strspn(rest, ":ukhvpPGH")];
}

static bool names_breakpoint(const char *event)
{
    return strncmp(event, "mem:", strlen("mem:")) == 0;
}

static bool encode(struct samplers *samplers, struct sampler *sampler, char *plain, struct error *error)
{
    struct event_part part = {0};
    bool is_breakpoint = names_breakpoint(plain);
    if (is_breakpoint && !encode_breakpoint(plain + strlen("mem:"), &part, error))
        return false;
    if (is_breakpoint || find_tracepoint(plain, &part)) {
        sampler->encoding.has_modifiers = !is_breakpoint; /* a tracepoint is always in the kernel */
        return VEC_PUSH(&sampler->encoding.parts, part) || FAIL_MEMORY(error);
    }
    if (!samplers->has_catalog && !event_catalog_open(&samplers->catalog, error))
        return false;
    samplers->has_catalog = true;
    return event_encode(&samplers->catalog, plain, &sampler->encoding, error) ||
           (looks_like_tracepoint(plain) && FAIL(error,
                                                 "the tracepoint %s is not in " TRACEPOINTS
                                                 ", or that is not mounted or only root may read it",
                                                 plain));
}

static bool check_sampler(const struct sampler *sampler, struct error *error)
{
    if (sampler->aux_action == AUX_ACTION_START_PAUSED)
        return FAIL(error, "only the trace can start paused");
    if (sampler->period && sampler->frequency)
        return FAIL(error, "give a period or a frequency, not both");
    return sampler->aux_size <= LARGEST_AUX_SAMPLE ||
           FAIL(error, "a sample can carry at most %d bytes of trace", LARGEST_AUX_SAMPLE);
}

/* Takes over `spec`. */
static bool take_event(struct samplers *samplers, char *spec, name_list *rest, struct error *error)
{
    AUTO(buffer_free) struct buffer plain = {0};
    if (!spec || !VEC_RESERVE(rest, 1) || !VEC_PUSH(&samplers->all, (struct sampler){.spec = spec})) {
        free(spec);
        return FAIL_MEMORY(error);
    }
    struct sampler *sampler = VEC_LAST(&samplers->all);
    if (!event_is_trace(spec) && !take_terms(sampler, &plain, error))
        return FAIL_WITHIN(error, "event '%s'", spec);
    bool is_sampled = sampler->period || sampler->frequency || sampler->aux_action || sampler->aux_size ||
                      samplers->period || samplers->aux_size || names_breakpoint(spec) ||
                      find_tracepoint(buffer_text(&plain), &(struct event_part){0});
    if (event_is_trace(spec) || !is_sampled) {
        samplers->all.count--;
        return VEC_PUSH(rest, spec);
    }
    sampler->period = sampler->period || sampler->frequency ? sampler->period : samplers->period;
    sampler->aux_size = sampler->aux_size ? sampler->aux_size : samplers->aux_size;
    buffer_add_byte(&plain, 0);
    if (plain.failed)
        return FAIL_MEMORY(error);
    return (check_sampler(sampler, error) || FAIL_WITHIN(error, "event '%s'", spec)) &&
           encode(samplers, sampler, (char *)plain.bytes, error);
}

/* Returns a copy of an event with the modifiers of its group, as in {a,b}:u. `group_end` is the brace, or
 * NULL. */
static char *with_group_modifiers(const char *event, size_t length, const char *group_end)
{
    const char *modifiers = group_end && group_end[1] == ':' ? group_end + 2 : "";
    int count = (int)strcspn(modifiers, ",");
    bool needs_colon = count && !memchr(event, '/', length);
    char *copy;
    return asprintf(&copy, "%.*s%s%.*s", (int)length, event, needs_colon ? ":" : "", count, modifiers) < 0
               ? NULL
               : copy;
}

bool samplers_take(struct samplers *samplers, const char *list, name_list *rest, struct error *error)
{
    const char *group_end = NULL;
    do {
        if (*list == '{' && !(group_end = strchr(++list, '}')))
            return FAIL(error, "the brace after '{%s' is missing", list);
        size_t length = event_spec_length(list);
        bool ends_group = group_end && group_end < list + length;
        char *spec = with_group_modifiers(list, ends_group ? (size_t)(group_end - list) : length, group_end);
        if (!take_event(samplers, spec, rest, error))
            return false;
        group_end = ends_group ? NULL : group_end;
        list += length;
    } while (*list++);
    return true;
}

void samplers_free(struct samplers *samplers)
{
    VEC_EACH (sampler, &samplers->all) {
        free(sampler->spec);
        event_encoding_free(&sampler->encoding);
    }
    VEC_FREE(&samplers->all);
    event_catalog_close(&samplers->catalog);
}

uint64_t samplers_aux_size(const struct samplers *samplers)
{
    uint64_t largest = 0;
    for (size_t i = 0; samplers && i < samplers->all.count; i++)
        largest = MAX(largest, samplers->all.items[i].aux_size);
    return largest;
}

/* As in perf, every hit of a breakpoint or a tracepoint is a sample, and other events have a frequency. */
void sampler_configure(const struct sampler *sampler, union event_attr *attr)
{
    struct perf_event_attr *fields = &attr->fields;
    bool is_rare = fields->type == PERF_TYPE_BREAKPOINT || fields->type == PERF_TYPE_TRACEPOINT;
    fields->freq = sampler->frequency || (!sampler->period && !is_rare);
    fields->sample_period = !fields->freq        ? MAX(sampler->period, 1)
                            : sampler->frequency ? sampler->frequency
                                                 : DEFAULT_FREQUENCY;
    fields->sample_type |= PERF_SAMPLE_PERIOD | (sampler->aux_size ? PERF_SAMPLE_AUX : 0);
    fields->aux_sample_size = (uint32_t)sampler->aux_size;
    event_attr_set_aux_action(attr, sampler->aux_action);
}
