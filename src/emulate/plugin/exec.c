/* Follows an exec. QEMU would hand the new program to the kernel, so the hook on the system call starts QEMU
 * again before that happens. */
#include "capture/endings.h"
#include "emulate/plugin/plugin.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>

typedef VEC(const char *) string_list;

static _Atomic uint64_t ignored_signals; /* until they are restored; signal 1 has the lowest bit */

/* QEMU needs its handlers for faults. */
void exec_note_ignored_signals(void)
{
    struct sigaction action;
    for (int number = 1; number < NSIG; number++)
        if (!signal_is_fault(number) && sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            ignored_signals |= BIT(number - 1);
}

/* QEMU catches such a signal and then drops it. But an exec resets a signal that is caught, so the next
 * program would die of it, as of SIGHUP under nohup. */
void exec_restore_ignored_signals(void)
{
    for (uint64_t rest = atomic_exchange(&ignored_signals, 0); rest; rest &= rest - 1)
        signal((int)lowest_bit(rest) + 1, SIG_IGN);
}

/* Returns a string in the guest's memory, or NULL if it cannot be read to its end. */
static const char *guest_string(uint64_t address)
{
    for (uint64_t at = address, size; guest_read(at, &(char){0}, 1); at += size) {
        size = CODE_PAGE_SIZE - at % CODE_PAGE_SIZE;
        if (memchr(guest_memory(at), 0, size))
            return (const char *)guest_memory(address);
    }
    return NULL;
}

/* Reads an array of strings, with the NULL that ends it. */
static bool read_strings(uint64_t address, string_list *strings)
{
    for (;; address += guest_word_size()) {
        uint64_t pointer = 0;
        if (address && !guest_read(address, &pointer, guest_word_size()))
            return false;
        const char *string = pointer ? guest_string(pointer) : NULL;
        if (!VEC_PUSH(strings, string))
            return false;
        if (!string)
            return !pointer;
    }
}

static bool is_own_program(const char *path)
{
    return strcmp(path, "/proc/self/exe") == 0 ||
           strcmp(path, text_printf("/proc/%d/exe", getpid()).text) == 0;
}

static void run_command(struct launch *launch, const string_list *arguments, const string_list *variables)
{
    AUTO_FREE string_list own_variables = {0};
    bool ok = true;
    VEC_EACH (variable, variables)
        ok = ok && ((*variable && launch_passes_variable(*variable)) || VEC_PUSH(&own_variables, *variable));
    for (size_t i = arguments->count > 1; i < arguments->count; i++)
        ok = ok && VEC_PUSH(&launch->command, arguments->items[i]);
    if (launch->descriptor)
        fcntl(launch->descriptor, F_SETFD, 0);
    if (ok)
        execve(launch->command.items[0], (char *const *)launch->command.items,
               (char *const *)own_variables.items);
    exec_note_obstacle(&plugin.process, text_printf("QEMU cannot be started: %s", strerror(errno)).text);
}

static bool can_attach_channel(void)
{
    const struct launch_settings *settings = &plugin.process.channel->launch;
    return (geteuid() == settings->user || geteuid() == 0) &&
           shmctl(settings->channel_id, IPC_STAT, &(struct shmid_ds){0}) == 0;
}

static void launch_program(const char *path, const string_list *arguments, const string_list *variables,
                           uint64_t signal_mask)
{
    AUTO(launch_free) struct launch launch = {0};
    buffer_printf(&launch.option, "mask=%" PRIx64, signal_mask);
    const char *name = arguments->items[0] ? arguments->items[0] : "";
    if (exec_prepare(&plugin.process, &launch, path, name, variables->items)) {
        if (can_attach_channel())
            run_command(&launch, arguments, variables);
        else
            exec_note_obstacle(&plugin.process, "it runs as another user, or in another IPC namespace");
    }
    if (launch.descriptor)
        close(launch.descriptor);
}

/* A signal that QEMU caught from here on would be lost with the old program. So all are blocked, and the next
 * plugin restores the mask. If QEMU holds one already, it has blocked even the C library's own signals. It
 * will then deliver that signal and repeat the system call. */
void exec_follow(int folder, uint64_t path, uint64_t arguments, uint64_t variables)
{
    enum { LIBRARY_SIGNAL = 32 };
    AUTO_FREE string_list argument_list = {0}, variable_list = {0};
    uint64_t mask;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(uint64_t){UINT64_MAX}, &mask, sizeof mask);
    const char *given = guest_string(path);
    if (!(mask & BIT(LIBRARY_SIGNAL - 1)) && given && read_strings(arguments, &argument_list) &&
        read_strings(variables, &variable_list)) {
        given = is_own_program(given) && plugin.process.program ? plugin.process.program : given;
        launch_program(exec_path_at(folder, given).text, &argument_list, &variable_list, mask);
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}
