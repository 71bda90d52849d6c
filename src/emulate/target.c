#include "emulate/target.h"

#include "base/file.h"
#include "record/child.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

/* The sources are next to this program in a build folder, and among the libraries once it is installed. */
static char *find_source(const char *name, struct error *error)
{
    static const char *const folders[] = {".", SOURCES_INSTALLED_FOLDER};
    AUTO_FREE char *own = realpath("/proc/self/exe", NULL);
    if (own)
        *strrchr(own, '/') = 0;
    for (size_t i = 0; own && i < COUNT_OF(folders); i++) {
        char *path = realpath(text_printf("%s/%s/%s", own, folders[i], name).text, NULL);
        if (path)
            return path;
    }
    error_set(error, "cannot find %s in %s, or in %s from there", name, own ? own : "this program's folder",
              SOURCES_INSTALLED_FOLDER);
    return NULL;
}

/* A program may change its working folder before an exec. Symbolic links stay, as they may choose what a
 * program does. */
static void make_absolute(char absolute[PATH_MAX], const char *path)
{
    AUTO_FREE char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
    snprintf(absolute, PATH_MAX, "%s%s%s", folder ? folder : "", folder ? "/" : "", path);
}

/* The QEMUs for the other architectures are taken from the same folder, and so are of the same build. */
static bool find_qemus(struct launch_settings *settings, enum guest guest, const char *given,
                       struct error *error)
{
    const char *usual_name = guest_architecture(guest)->qemu_program;
    AUTO_FREE char *found = program_path(given ? given : usual_name);
    if (!found)
        return FAIL(
            error,
            "cannot find %s; install QEMU's user mode (Debian's qemu-user), or give its path with --qemu",
            given ? given : usual_name);
    char first[PATH_MAX];
    make_absolute(first, found);
    const char *name = path_file_name(first);
    const char *ending = strncmp(name, usual_name, strlen(usual_name)) == 0 ? name + strlen(usual_name) : "";
    for (enum guest other = 0; other < GUEST_COUNT; other++) {
        struct short_text beside = text_printf("%.*s%s%s", (int)(name - first), first,
                                               guest_architecture(other)->qemu_program, ending);
        if (other == guest || access(beside.text, X_OK) == 0)
            make_absolute(settings->qemus[other], other == guest ? first : beside.text);
    }
    return true;
}

/* QEMU opens its program before it loads a plugin, so it is given one that it will never start. */
static bool loads_plugin(const char *qemu, const char *plugin, unsigned interface)
{
    AUTO(buffer_free) struct buffer option = {0};
    plugin_option_add(&option, "file", plugin);
    buffer_printf(&option, ",channel=probe,interface=%u", interface);
    const char *const command[] = {qemu, "-plugin", buffer_text(&option), "/dev/null", NULL};
    posix_spawn_file_actions_t silence;
    posix_spawn_file_actions_init(&silence);
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
        posix_spawn_file_actions_addopen(&silence, standard, "/dev/null", O_RDWR, 0);
    pid_t pid;
    int status = 0;
    signal(SIGCHLD, SIG_DFL); /* if our parent left it ignored, the status would be discarded */
    bool has_run = posix_spawn(&pid, qemu, &silence, NULL, (char *const *)command, environ) == 0 &&
                   waitpid(pid, &status, 0) == pid;
    posix_spawn_file_actions_destroy(&silence);
    return has_run && WIFEXITED(status) && WEXITSTATUS(status) == PLUGIN_PROBE_STATUS;
}

static bool choose_source(struct target *target, struct launch_settings *settings, bool reads_log,
                          struct error *error)
{
    /* The oldest that QEMU accepts: up to 8.2, from 9.0, and from 11.1. */
    static const unsigned interfaces[] = {1, 2, 7};
    AUTO_FREE char *plugin = find_source(PLUGIN_NAME, error);
    if (!plugin)
        return false;
    make_absolute(settings->plugin, plugin);
    for (size_t i = 0; !reads_log && !settings->plugin_interface && i < COUNT_OF(interfaces); i++)
        if (loads_plugin(settings->qemus[target->launch.guest], plugin, interfaces[i]))
            settings->plugin_interface = interfaces[i];
    return settings->plugin_interface || (target->log_reader = find_source(LOG_READER_NAME, error));
}

/* A name stands for any program of that name, and a path for one file. */
static bool list_programs(struct launch_settings *settings, const struct emulation_options *options,
                          struct error *error)
{
    size_t used = 0;
    for (size_t i = 0; i < options->only_count; i++) {
        const char *given = options->only[i];
        char path[PATH_MAX];
        /* The program may be built during the recording, in which case only its name can be matched. */
        const char *entry = strchr(given, '/') && realpath(given, path) ? path : path_file_name(given);
        if (!entry[0] || (entry == path && path_is_folder(path)))
            return FAIL(error, "--only takes the name or the path of a program, not '%s'", given);
        if (used + strlen(entry) + 2 > sizeof settings->only)
            return FAIL(error, "the programs after --only take more than %zu bytes", sizeof settings->only);
        used = (size_t)(stpcpy(settings->only + used, entry) + 1 - settings->only);
    }
    return true;
}

static void find_traced_program(struct target *target, const struct emulation_options *options)
{
    target->traced_guest = target->launch.guest;
    for (size_t i = 0; !target->only_program && i < options->only_count; i++) {
        AUTO(launch_free) struct launch launch = {.settings = target->launch.settings};
        const char *name = options->only[i];
        AUTO_FREE char *path = access(name, X_OK) == 0 ? strdup(name) : program_path(name);
        if (path && launch_examine(&launch, path, &(struct error){0})) {
            target->traced_guest = launch.guest;
            target->only_program = strdup(launch.program);
        }
    }
}

bool target_find(struct target *target, struct launch_settings *settings, const char *program,
                 const struct emulation_options *options, struct error *error)
{
    if (options->sysroot && !path_is_folder(options->sysroot))
        return FAIL(error, "the sysroot %s is no folder", options->sysroot);
    if (options->sysroot)
        make_absolute(settings->sysroot, options->sysroot);
    if (options->address_folder)
        make_absolute(settings->address_folder, options->address_folder);
    settings->user = geteuid();
    target->launch.settings = settings;
    if (!(target->program = program_path(program)))
        return FAIL(error, "cannot find the program %s%s", program, program_advice(program));
    if (!list_programs(settings, options, error) || !launch_examine(&target->launch, target->program, error))
        return false;
    find_traced_program(target, options);
    return find_qemus(settings, target->launch.guest, options->qemu, error) &&
           choose_source(target, settings, options->reads_log, error);
}

bool target_make_command(struct target *target, const char *const *program, struct error *error)
{
    if (!launch_make_command(&target->launch, program[0], NULL, error))
        return false;
    target->channel_id = text_printf("%d", target->launch.settings->channel_id);
    bool has_memory = !target->log_reader || (VEC_PUSH(&target->command, target->log_reader) &&
                                              VEC_PUSH(&target->command, target->channel_id.text));
    VEC_EACH (word, &target->launch.command)
        has_memory = has_memory && VEC_PUSH(&target->command, *word);
    do
        has_memory = has_memory && VEC_PUSH(&target->command, program[1]);
    while (*++program);
    return has_memory || FAIL_MEMORY(error);
}

bool target_has_run_wanted(const struct target *target)
{
    bool has_run = target->launch.is_wanted;
    for (size_t at = 0; at < ONLY_LIST_SIZE; at++)
        has_run |= target->launch.settings->has_run[at];
    return has_run;
}

void target_warn_of_unused_names(const struct target *target, struct buffer *warnings)
{
    const struct launch_settings *settings = target->launch.settings;
    for (size_t at = 0; settings->only[at]; at += strlen(settings->only + at) + 1)
        if (!settings->has_run[at])
            warnings_add(warnings, "--only names %s, which never ran", settings->only + at);
}

void target_free(struct target *target)
{
    if (target->launch.descriptor)
        close(target->launch.descriptor);
    launch_free(&target->launch);
    free(target->program);
    free(target->only_program);
    free(target->log_reader);
    VEC_FREE(&target->command);
}
