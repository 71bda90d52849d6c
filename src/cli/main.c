#include "base/buffer.h"
#include "cli/command.h"
#include "cli/input.h"
#include "cli/progress_bar.h"
#include "unspool/unspool.h"

#include <stdarg.h>

#define COMMAND(name) extern const struct command name##_command;
#include "cli/commands.def"
#undef COMMAND

static const struct command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "cli/commands.def"
#undef COMMAND
    NULL,
};

static const struct option_spec help_option[] = {{"help", 'h', OPTION_FLAG, 0, NULL, "show this help"}, {0}};

void tell_user(const char *format, ...)
{
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    AUTO(buffer_free) struct buffer safe = {0};
    buffer_add_name(&safe, line, false);
    progress_bar_erase();
    fprintf(stderr, "unspool: %s\n", buffer_text(&safe));
}

static void print_overview(FILE *out)
{
    fputs("Usage: unspool COMMAND [OPTION...]\n\n"
          "Records and decodes Intel PT and Arm CoreSight instruction traces.\n\n",
          out);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(out, "  %-10s%s\n", (*command)->name, (*command)->summary);
    fputs("\n'unspool COMMAND --help' describes a command.\n", out);
}

static void print_help(const struct command *command)
{
    printf("Usage: unspool %s [OPTION...] %s\n\n%s.\n\nOptions:\n", command->name, command->operands,
           command->summary);
    options_print_help(command->options, stdout);
    options_print_help(help_option, stdout);
    if (command->reads_captures) {
        puts("\nReading a capture:");
        options_print_help(input_option_specs, stdout);
    }
    printf("\n%s", command->details);
}

static int run(const struct command *command, int argc, char **argv, struct error *error)
{
    AUTO_FREE void *options = calloc(1, command->options_size + 1);
    struct input_options input = {0};
    bool wants_help = false;
    struct invocation call = {.options = options, .input = &input};
    const struct option_group groups[] = {
        {command->options, options},
        {command->reads_captures ? input_option_specs : NULL, &input},
        {help_option, &wants_help},
    };
    if (!options) {
        error_set(error, "out of memory");
        return STATUS_FAILED;
    }
    int status = STATUS_OK;
    if (!options_parse(groups, COUNT_OF(groups), argc, argv, command->runs_program, &call.operands, error))
        status = STATUS_USAGE;
    else if (wants_help)
        print_help(command);
    else
        status = command->run(&call, error);
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        options_free(&groups[i]);
    VEC_FREE(&call.operands);
    return status;
}

static int run_named(const char *name, int argc, char **argv)
{
    const struct command *const *command = commands;
    while (*command && strcmp((*command)->name, name) != 0)
        command++;
    if (!*command) {
        tell_user("'%s' is no command; 'unspool --help' lists them", name);
        return STATUS_USAGE;
    }
    struct error error = {""};
    int status = run(*command, argc, argv, &error);
    if (status != STATUS_OK && error.message[0]) {
        tell_user("%s", error.message);
        if (status == STATUS_USAGE)
            tell_user("see 'unspool %s --help'", name);
    }
    return status;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return STATUS_USAGE;
    }
    if (strcmp(argv[1], "help") == 0 && argc > 2)
        return run_named(argv[2], 1, (char *[]){"--help"});
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0)
        print_overview(stdout);
    else if (strcmp(argv[1], "--version") == 0)
        printf("unspool %s\n", unspool_version());
    else
        return run_named(argv[1], argc - 2, argv + 2);
    return STATUS_OK;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    tell_user("cannot write the output: %m");
    return STATUS_FAILED;
}
