#include "emulate/launch.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define TEXT_OF(macro) QUOTED(macro)
#define QUOTED(text) #text

const struct architecture *guest_architecture(enum guest guest)
{
    static const unsigned machines[GUEST_COUNT] = {EM_X86_64, EM_386, EM_AARCH64, EM_ARM};
    return architecture_of(machines[guest]);
}

static const char *after(const char *start, const char *text)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* Returns the path by which this process reaches the file that the launching thread means. */
static struct short_text local_path(const struct launch *launch, const char *path)
{
    if (!launch->tid)
        return text_printf("%s", path);
    if (after("/dev/fd/", path))
        return text_printf("/proc/%d/fd/%s", launch->tid, after("/dev/fd/", path));
    if (after("/proc/self/", path))
        return text_printf("/proc/%d/%s", launch->tid, after("/proc/self/", path));
    return text_printf("/proc/%d/%s%s", launch->tid, path[0] == '/' ? "root" : "cwd/", path);
}

static bool exists_under(const struct launch *launch, const char *root, const char *path)
{
    return root && access(local_path(launch, text_printf("%s%s", root, path).text).text, F_OK) == 0;
}

static bool find_sysroot(struct launch *launch, const char *linker, struct error *error)
{
    const struct architecture *architecture = guest_architecture(launch->guest);
    const char *given = launch->sysroot = launch->settings->sysroot[0] ? launch->settings->sysroot : NULL;
    if (!linker[0] || exists_under(launch, given, linker))
        return true;
    /* The sysroot is for the traced programs, and not for a shell of another architecture that starts them.
     */
    uint32_t traceable = launch->settings->traceable_guests;
    launch->sysroot = !traceable || (traceable & BIT(launch->guest)) ? given : NULL;
    if (exists_under(launch, "", linker))
        return true;
    if (given)
        return FAIL(error, "%s needs %s, which is not under %s", launch->file, linker, given);
    for (size_t i = 0; i < COUNT_OF(architecture->cross_folders); i++)
        if (exists_under(launch, launch->sysroot = architecture->cross_folders[i], linker))
            return true;
    return FAIL(error, "%s needs %s; give the tree that has it with --sysroot, or install Debian's %s",
                launch->file, linker, architecture->cross_package);
}

/* Copies the path of the dynamic linker that the program asks for, if it does. */
static void read_linker(int descriptor, const uint8_t *header, char linker[PATH_MAX])
{
    Elf64_Ehdr wide;
    Elf32_Ehdr narrow;
    memcpy(&wide, header, sizeof wide);
    memcpy(&narrow, header, sizeof narrow);
    bool is_wide = header[EI_CLASS] == ELFCLASS64;
    size_t size = is_wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
    for (size_t i = 0; i < (is_wide ? wide.e_phnum : narrow.e_phnum); i++) {
        union {
            Elf64_Phdr wide;
            Elf32_Phdr narrow;
        } segment;
        off_t at = (off_t)((is_wide ? wide.e_phoff : narrow.e_phoff) + i * size);
        if (pread(descriptor, &segment, size, at) != (ssize_t)size)
            return;
        at = (off_t)(is_wide ? segment.wide.p_offset : segment.narrow.p_offset);
        if (segment.narrow.p_type == PT_INTERP && pread(descriptor, linker, PATH_MAX - 1, at) > 0)
            return;
    }
}

static bool gains_privileges(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 &&
           (((status.st_mode & S_ISUID) && status.st_uid != geteuid()) ||
            ((status.st_mode & S_ISGID) && (status.st_mode & S_IXGRP) && status.st_gid != getegid()) ||
            (geteuid() != 0 && fgetxattr(descriptor, "security.capability", NULL, 0) > 0));
}

/* The path as given may be relative, or name a descriptor that the exec will close. */
static void name_program(struct launch *launch, int descriptor)
{
    struct stat opened, named;
    if (realpath(text_printf("/proc/self/fd/%d", descriptor).text, launch->program) &&
        fstat(descriptor, &opened) == 0 && stat(local_path(launch, launch->program).text, &named) == 0 &&
        opened.st_dev == named.st_dev && opened.st_ino == named.st_ino)
        return;
    launch->descriptor = MAX(fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), 0);
    snprintf(launch->program, sizeof launch->program, "/proc/%d/fd/%d", getpid(), launch->descriptor);
}

static bool read_program(struct launch *launch, int descriptor, const uint8_t *header, struct error *error)
{
    unsigned type = load16(header + offsetof(Elf32_Ehdr, e_type));
    const struct architecture *architecture =
        architecture_of(load16(header + offsetof(Elf32_Ehdr, e_machine)));
    bool is_little_endian = header[EI_DATA] == ELFDATA2LSB;
    if (memcmp(header, ELFMAG, SELFMAG) != 0 || (is_little_endian && type != ET_EXEC && type != ET_DYN))
        return FAIL(error, "%s is neither an ELF program nor a script", launch->file);
    if (!is_little_endian || header[EI_CLASS] != architecture->elf_class || !architecture->qemu_program)
        return FAIL(error, "%s is not a little-endian program for x86-64, i386, AArch64 or Arm",
                    launch->file);
    while (guest_architecture(launch->guest) != architecture)
        launch->guest++;
    char linker[PATH_MAX] = "";
    read_linker(descriptor, header, linker);
    launch->is_set_id = gains_privileges(descriptor);
    name_program(launch, descriptor);
    return find_sysroot(launch, linker, error);
}

/* Moves on to the interpreter. All that follows its name on the line is one argument. */
static bool follow_script(struct launch *launch, char *line, struct error *error)
{
    static const char blanks[] = " \t";
    size_t length = strcspn(line, "\n");
    while (strchr(blanks, line[length - 1]))
        length--;
    line[length] = 0;
    char *option = line + 2 + strspn(line + 2, blanks);
    const char *interpreter = strsep(&option, blanks);
    if (!VEC_PUSH(&launch->script_words, launch->file) ||
        (option && !VEC_PUSH(&launch->script_words, option + strspn(option, blanks))))
        return FAIL_MEMORY(error);
    if (!interpreter[0])
        return FAIL(error, "%s names no interpreter after #!", launch->file);
    launch->file = interpreter;
    return true;
}

static bool entry_names(const char *entry, const char *path)
{
    const char *slash = strrchr(path, '/');
    return strcmp(entry, path) == 0 || (slash && strcmp(entry, slash + 1) == 0);
}

/* `file` is wanted under the path by which it is started, and under the one that symbolic links lead to. */
static bool apply_only(struct launch *launch, struct error *error)
{
    const char *only = launch->settings->only;
    AUTO_FREE char *real = only[0] ? realpath(local_path(launch, launch->file).text, NULL) : NULL;
    for (size_t at = 0; only[at]; at += strlen(only + at) + 1)
        if ((entry_names(only + at, launch->file) || (real && entry_names(only + at, real))) &&
            !VEC_PUSH(&launch->only_entries, at))
            return FAIL_MEMORY(error);
    launch->is_wanted = !only[0] || launch->only_entries.count;
    return true;
}

/* Returns a descriptor of `file`, or -1. */
static int open_file(struct launch *launch, struct error *error)
{
    struct short_text path = local_path(launch, launch->file);
    struct stat status;
    bool exists = stat(path.text, &status) == 0;
    if (exists && !S_ISREG(status.st_mode))
        errno = EACCES;
    bool may_run = exists && S_ISREG(status.st_mode) && eaccess(path.text, X_OK) == 0;
    int descriptor = may_run ? open(path.text, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0)
        error_set_errno(error, "cannot %s %s", may_run ? "read" : "run", launch->file);
    return descriptor;
}

bool launch_examine(struct launch *launch, const char *path, struct error *error)
{
    launch->file = path;
    for (size_t depth = 0; depth < MAX_SCRIPT_DEPTH; depth++) {
        char *start = launch->script_lines[depth];
        int descriptor = apply_only(launch, error) ? open_file(launch, error) : -1;
        if (descriptor < 0)
            return false;
        bool is_script = read(descriptor, start, SCRIPT_LINE_SIZE - 1) >= 2 && after("#!", start);
        bool ok = is_script ? follow_script(launch, start, error)
                            : read_program(launch, descriptor, (const uint8_t *)start, error);
        close(descriptor);
        if (!ok || !is_script)
            return ok;
    }
    return FAIL(error, "%s has too many scripts for interpreters", path);
}

/* QEMU separates a plugin's options with commas, so a comma in a value must be doubled. */
void plugin_option_add(struct buffer *option, const char *name, const char *value)
{
    buffer_printf(option, "%s%s=", option->size ? "," : "", name);
    for (; *value; value++)
        buffer_add(option, *value == ',' ? ",," : value, *value == ',' ? 2 : 1);
}

/* QEMU's option -E cannot take a comma. */
bool launch_passes_variable(const char *variable)
{
    return after("LD_", variable) && strchr(variable, '=') && !strchr(variable, ',');
}

static bool add_words(struct launch *launch, const char *first, const char *second)
{
    return VEC_PUSH(&launch->command, first) && VEC_PUSH(&launch->command, second);
}

static bool add_plugin(struct launch *launch)
{
    const struct launch_settings *settings = launch->settings;
    AUTO(buffer_free) struct buffer given = launch->option;
    struct buffer *option = &launch->option;
    *option = (struct buffer){0};
    plugin_option_add(option, "file", settings->plugin);
    buffer_printf(option, ",channel=%d,interface=%u,traced=%d%s%s", settings->channel_id,
                  settings->plugin_interface, launch_is_traced(launch), given.size ? "," : "",
                  buffer_text(&given));
    plugin_option_add(option, "program", launch->program);
    return add_words(launch, "-plugin", buffer_text(option)) && !option->failed && !given.failed;
}

static bool add_log(struct launch *launch)
{
    bool is_traced = launch_is_traced(launch);
    buffer_printf(&launch->option, LOG_NAME_START "%d%d", launch->guest, is_traced);
    return add_words(launch, "-D", buffer_text(&launch->option)) && !launch->option.failed &&
           add_words(launch, "-d",
                     is_traced ? "exec,nochain,in_asm,trace:user_handle_signal"
                               : "trace:user_handle_signal") &&
           add_words(launch, "-B", TEXT_OF(LOG_GUEST_BASE));
}

bool launch_make_command(struct launch *launch, const char *name, const char *const *variables,
                         struct error *error)
{
    struct launch_settings *settings = launch->settings;
    const char *qemu = settings->qemus[launch->guest];
    if (!qemu[0])
        return FAIL(error, "cannot find %s", guest_architecture(launch->guest)->qemu_program);
    if (!exists_under(launch, "", qemu) ||
        (settings->plugin_interface && !exists_under(launch, "", settings->plugin)))
        return FAIL(error, "QEMU or the plugin is out of its reach");
    VEC_EACH (entry, &launch->only_entries)
        settings->has_run[*entry] = true;
    bool ok = VEC_PUSH(&launch->command, qemu) &&
              (settings->plugin_interface ? add_plugin(launch) : add_log(launch)) &&
              (!launch->sysroot || add_words(launch, "-L", launch->sysroot));
    for (; variables && *variables; variables++)
        ok = ok && (!launch_passes_variable(*variables) || add_words(launch, "-E", *variables));
    ok = ok && add_words(launch, "-0", launch->script_words.count ? launch->file : name) &&
         add_words(launch, "--", launch->program);
    for (size_t i = launch->script_words.count; i--;)
        ok = ok && VEC_PUSH(&launch->command, launch->script_words.items[i]);
    return ok || FAIL_MEMORY(error);
}

void launch_free(struct launch *launch)
{
    buffer_free(&launch->option);
    VEC_FREE(&launch->only_entries);
    VEC_FREE(&launch->script_words);
    VEC_FREE(&launch->command);
}
