/* Parses lists of events such as "page-faults,{cycles,instructions}:u" into counters. */
#include "record/counting/counters.h"
#include "record/setup.h"

struct list_parser {
    struct counters *counters;
    char **trace; /* or NULL */
    struct error *error;
};

static bool add_event(struct list_parser *parser, const char *spec, bool joins_previous)
{
    char *copy = VEC_RESERVE(&parser->counters->all, 1) ? strdup(spec) : NULL;
    return (copy && VEC_PUSH(&parser->counters->all,
                             (struct counter){.spec = copy, .joins_previous = joins_previous})) ||
           FAIL_MEMORY(parser->error);
}

static bool add_lone_event(struct list_parser *parser, const char *spec)
{
    if (strpbrk(spec, "{}"))
        return FAIL(parser->error, "'%s' has a stray brace; a group is written {a,b}", spec);
    if (!parser->trace || !event_is_trace(spec))
        return add_event(parser, spec, false);
    if (*parser->trace)
        return FAIL(parser->error, "only one trace can be recorded at a time, and %s is named already",
                    *parser->trace);
    return (*parser->trace = or_memory_error(strdup(spec), parser->error));
}

/* Cuts the first event off a list, and sets the list to NULL after its last. */
static char *take_event(char **list)
{
    char *event = *list, *end = event + event_spec_length(event);
    *list = *end ? end + 1 : NULL;
    *end = 0;
    return event;
}

/* Modifiers after the closing brace apply to each member. */
static bool add_group(struct list_parser *parser, char **list)
{
    char *members = *list + 1, *end = strpbrk(members, "{}");
    if (!end || *end == '{')
        return FAIL(parser->error, "the group in '%s' lacks its closing brace", *list);
    *end = 0;
    *list = end + 1;
    const char *modifiers = take_event(list);
    if (modifiers[0] && modifiers[0] != ':')
        return FAIL(parser->error, "'%s' follows a group, where only modifiers or a comma may", modifiers);
    for (bool is_first = true; members; is_first = false) {
        const char *member = take_event(&members);
        bool needs_no_colon = modifiers[0] && strchr(member, '/');
        if (parser->trace && event_is_trace(member))
            return FAIL(parser->error, "the trace %s cannot be in a group", member);
        if (!add_event(parser, text_printf("%s%s", member, modifiers + needs_no_colon).text, !is_first))
            return false;
    }
    return true;
}

static bool add_list(struct list_parser *parser, const char *text)
{
    AUTO_FREE char *copy = or_memory_error(strdup(text), parser->error);
    for (char *rest = copy; rest;)
        if (rest[0] == '{' ? !add_group(parser, &rest) : !add_lone_event(parser, take_event(&rest)))
            return false;
    return copy;
}

bool counters_open_catalog(struct counters *counters, struct error *error)
{
    return counters->has_catalog || (counters->has_catalog = event_catalog_open(&counters->catalog, error));
}

bool counters_parse(struct counters *counters, const char *const *lists, size_t list_count, char **trace,
                    struct error *error)
{
    for (size_t i = 0; i < list_count; i++)
        if (!add_list(&(struct list_parser){counters, trace, error}, lists[i]))
            return false;
    VEC_EACH (counter, &counters->all)
        if (!counters_open_catalog(counters, error) ||
            !event_encode(&counters->catalog, counter->spec, &counter->encoding, error))
            return false;
    return true;
}
