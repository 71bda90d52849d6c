#include "cli/command.h"
#include "cli/input.h"

#define COMMAND(name) extern const struct command name##_command;
#include "cli/commands.def"
#undef COMMAND

const struct command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "cli/commands.def"
#undef COMMAND
    NULL,
};

static const struct option_spec help_option[] = {{"help", 'h', OPTION_FLAG, 0, NULL, "show this help"}, {0}};

const struct command *command_named(const char *name)
{
    const struct command *const *command = commands;
    while (*command && strcmp((*command)->name, name) != 0)
        command++;
    return *command;
}

void command_list_options(const struct command *command, struct option_group groups[GROUP_COUNT])
{
    groups[GROUP_OWN] = (struct option_group){.specs = command->options};
    groups[GROUP_HELP] = (struct option_group){.specs = help_option};
    groups[GROUP_INPUT] = (struct option_group){.specs = command->reads_captures ? input_option_specs : NULL};
}
