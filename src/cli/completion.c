#include "cli/completion.h"

#include "cli/command.h"

static void add_commands(struct buffer *out)
{
    buffer_add_text(out, "words\n");
    for (const struct command *const *command = commands; *command; command++)
        buffer_printf(out, "%s\n", (*command)->name);
}

static void add_options(struct buffer *out, const struct option_group *groups)
{
    buffer_add_text(out, "words\n");
    for (size_t i = 0; i < GROUP_COUNT; i++)
        for (const struct option_spec *spec = groups[i].specs; spec && spec->name; spec++)
            if (spec->help)
                buffer_printf(out, "--%s\n", spec->name);
}

static void add_values(struct buffer *out, const struct option_spec *spec)
{
    const char *argument = spec->argument;
    buffer_add_text(out, strstr(argument, "FILE") || strstr(argument, "CAPTURE") ? "files\n"
                         : strstr(argument, "DIR")                               ? "folders\n"
                         : strstr(argument, "PROGRAM")                           ? "programs\n"
                                                                                 : "words\n");
    for (; spec->type == OPTION_CHOICE && *argument; argument++)
        buffer_add_byte(out, *argument == '|' ? '\n' : (uint8_t)*argument);
}

static void add_arguments(struct buffer *out, const struct command *command, char **words, size_t count)
{
    struct option_group groups[GROUP_COUNT];
    command_list_options(command, groups);
    const struct option_spec *awaited = NULL;
    bool has_ended = false, has_program = false;
    for (size_t i = 0; i + 1 < count; i++) {
        if (awaited) {
            /* Bash makes three words of --name=value. */
            awaited = strcmp(words[i], "=") == 0 ? awaited : NULL;
        } else if (has_ended || words[i][0] != '-' || !words[i][1]) {
            has_program = command->runs_program;
            has_ended |= has_program;
        } else {
            has_ended = strcmp(words[i], "--") == 0;
            awaited = options_awaiting_value(groups, GROUP_COUNT, words[i]);
        }
    }
    if (awaited)
        add_values(out, awaited);
    else if (!has_ended && words[count - 1][0] == '-')
        add_options(out, groups);
    else if (command->runs_program && !has_program)
        buffer_add_text(out, "programs\n");
    else
        buffer_add_text(out, command->reads_captures || has_program ? "files\n" : "words\n");
}

void completion_add(struct buffer *out, char **words, size_t count)
{
    const struct command *command = count > 1 ? command_named(words[0]) : NULL;
    if (command)
        add_arguments(out, command, words + 1, count - 1);
    else if (count == 1 && words[0][0] == '-')
        buffer_add_text(out, "words\n--help\n--version\n");
    else if (count <= 1 || (count == 2 && strcmp(words[0], "help") == 0))
        add_commands(out);
    else
        buffer_add_text(out, "words\n");
}
