#include "cli/options.h"

#include "base/number.h"

struct parser {
    const struct option_group *groups;
    size_t group_count;
    char **next, **end;
    struct error *error;
};

static bool set_choice(const struct option_spec *spec, const char *text, unsigned *choice,
                       struct error *error)
{
    *choice = 1;
    for (const char *word = spec->argument; *word; ++*choice) {
        size_t length = strcspn(word, "|");
        if (strlen(text) == length && strncmp(word, text, length) == 0)
            return true;
        word += length + (word[length] == '|');
    }
    return FAIL(error, "--%s takes %s, not '%s'", spec->name, spec->argument, text);
}

/* `text` is what was joined to the option's name, or NULL. */
static bool apply(struct parser *parser, const struct option_spec *spec, void *value, const char *text)
{
    struct error *error = parser->error;
    if (spec->type == OPTION_FLAG) {
        *(bool *)value = true;
        return !text || FAIL(error, "--%s takes no value", spec->name);
    }
    if (!text && parser->next == parser->end)
        return FAIL(error, "--%s needs a value: %s", spec->name, spec->argument);
    text = text ? text : *parser->next++;
    switch (spec->type) {
    case OPTION_NUMBER:
        return parse_number(text, value) || FAIL(error, "--%s takes a number, not '%s'", spec->name, text);
    case OPTION_CHOICE: return set_choice(spec, text, value, error);
    case OPTION_LIST: return VEC_PUSH((word_list *)value, text) || FAIL_MEMORY(error);
    default: *(const char **)value = text; return true;
    }
}

/* Finds an option by its letter if that is given, and otherwise by its name. */
static const struct option_spec *find(const struct parser *parser, char letter, const char *name,
                                      size_t length, void **value)
{
    for (size_t i = 0; i < parser->group_count; i++) {
        for (const struct option_spec *spec = parser->groups[i].specs; spec && spec->name; spec++) {
            if (letter ? spec->letter == letter
                       : strlen(spec->name) == length && strncmp(spec->name, name, length) == 0) {
                *value = (char *)parser->groups[i].values + spec->value_at;
                return spec;
            }
        }
    }
    return NULL;
}

static bool parse_name(struct parser *parser, const char *word)
{
    size_t length = strcspn(word, "=");
    void *value;
    const struct option_spec *spec = find(parser, 0, word, length, &value);
    if (!spec)
        return FAIL(parser->error, "unknown option --%.*s", (int)length, word);
    return apply(parser, spec, value, word[length] ? word + length + 1 : NULL);
}

static bool parse_letters(struct parser *parser, const char *letters)
{
    for (; *letters; letters++) {
        void *value;
        const struct option_spec *spec = find(parser, *letters, NULL, 0, &value);
        if (!spec)
            return FAIL(parser->error, "unknown option -%c", *letters);
        if (spec->type != OPTION_FLAG)
            return apply(parser, spec, value, letters[1] ? letters + 1 : NULL);
        apply(parser, spec, value, NULL);
    }
    return true;
}

bool options_parse(const struct option_group *groups, size_t group_count, int argc, char **argv,
                   bool first_operand_ends, word_list *operands, struct error *error)
{
    struct parser parser = {groups, group_count, argv, argv + argc, error};
    for (bool ended = false; parser.next < parser.end;) {
        const char *word = *parser.next++;
        if (ended || word[0] != '-' || !word[1]) {
            ended |= first_operand_ends;
            if (!VEC_PUSH(operands, word))
                return FAIL_MEMORY(error);
        } else if (strcmp(word, "--") == 0) {
            ended = true;
        } else if (!(word[1] == '-' ? parse_name(&parser, word + 2) : parse_letters(&parser, word + 1))) {
            return false;
        }
    }
    /* The operands end with NULL, like argv. */
    if (!VEC_PUSH(operands, NULL))
        return FAIL_MEMORY(error);
    operands->count--;
    return true;
}

void options_free(const struct option_group *group)
{
    for (const struct option_spec *spec = group->specs; spec && spec->name; spec++)
        if (spec->type == OPTION_LIST)
            VEC_FREE((word_list *)((char *)group->values + spec->value_at));
}

void options_print_help(const struct option_spec *specs, FILE *out)
{
    enum { HELP_COLUMN = 30 };
    for (const struct option_spec *spec = specs; spec && spec->name; spec++) {
        if (!spec->help)
            continue;
        int width = spec->letter ? fprintf(out, "  -%c, ", spec->letter) : fprintf(out, "      ");
        width += fprintf(out, "--%s%s%s", spec->name, spec->argument ? " " : "",
                         spec->argument ? spec->argument : "");
        if (width + 2 > HELP_COLUMN) {
            fputc('\n', out);
            width = 0;
        }
        fprintf(out, "%*s%s\n", HELP_COLUMN - width, "", spec->help);
    }
}
