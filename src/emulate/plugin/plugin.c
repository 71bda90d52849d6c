/* The plugin's entry point, and the forms that its hooks have in each version of QEMU's interface. */
#include "emulate/plugin/plugin.h"

#include <signal.h>
#include <stdio.h>

struct plugin plugin = {.process = {.memory = -1, .code_version = 1, .code_lock = PTHREAD_MUTEX_INITIALIZER}};
_Thread_local struct source_thread this_thread = {.ring = &unread_ring};
int qemu_plugin_version = 1;

/* No version suits every QEMU, so the recorder finds one by trial. QEMU checks it before it passes the plugin
 * its options, so it is taken from the command line, which the C library gives to constructors. */
__attribute__((constructor)) static void choose_version(int count, char **words)
{
    static const char name[] = ",interface=";
    for (int i = 1; i + 1 < count; i++) {
        const char *option = strcmp(words[i], "-plugin") == 0 ? strstr(words[i + 1], name) : NULL;
        if (option) {
            qemu_plugin_version = (int)strtol(option + sizeof name - 1, NULL, 10);
            return;
        }
    }
}

static void on_translate(struct qemu_block *block, void *data)
{
    (void)data;
    block_translated(block);
}

static void on_call(unsigned cpu, int64_t number, uint64_t a0, uint64_t a1, uint64_t a2, uint64_t a3,
                    uint64_t a4, uint64_t a5, uint64_t a6, uint64_t a7, void *data)
{
    (void)a6, (void)a7, (void)data;
    syscall_begins(cpu, number, (const uint64_t[]){a0, a1, a2, a3, a4, a5});
}

static void on_return(unsigned cpu, int64_t number, int64_t result, void *data)
{
    (void)cpu, (void)data;
    syscall_ends(number, result);
}

static void on_old_translate(uint64_t id, struct qemu_block *block)
{
    (void)id;
    on_translate(block, NULL);
}

static void on_old_call(uint64_t id, unsigned cpu, int64_t number, uint64_t a0, uint64_t a1, uint64_t a2,
                        uint64_t a3, uint64_t a4, uint64_t a5, uint64_t a6, uint64_t a7)
{
    (void)id;
    on_call(cpu, number, a0, a1, a2, a3, a4, a5, a6, a7, NULL);
}

static void on_old_return(uint64_t id, unsigned cpu, int64_t number, int64_t result)
{
    (void)id;
    on_return(cpu, number, result, NULL);
}

static void register_hooks(uint64_t id)
{
    bool is_old = qemu_plugin_version < QEMU_HOOKS_WITHOUT_ID;
    qemu_plugin_register_vcpu_tb_trans_cb(
        id, is_old ? (qemu_any_hook *)on_old_translate : (qemu_any_hook *)on_translate, NULL);
    qemu_plugin_register_vcpu_syscall_cb(id, is_old ? (qemu_any_hook *)on_old_call : (qemu_any_hook *)on_call,
                                         NULL);
    qemu_plugin_register_vcpu_syscall_ret_cb(
        id, is_old ? (qemu_any_hook *)on_old_return : (qemu_any_hook *)on_return, NULL);
}

/* Returns the value of one of the plugin's options, or NULL. */
static const char *option_named(const char *name, int count, char **options)
{
    size_t length = strlen(name);
    for (int i = 0; i < count; i++)
        if (strncmp(options[i], name, length) == 0 && options[i][length] == '=')
            return options[i] + length + 1;
    return NULL;
}

static bool find_guest(const char *target)
{
    for (plugin.process.guest = 0; plugin.process.guest < GUEST_COUNT; plugin.process.guest++)
        if (strcmp(guest_architecture(plugin.process.guest)->qemu_program + strlen("qemu-"), target) == 0)
            return true;
    return false;
}

int qemu_plugin_install(uint64_t id, const struct qemu_info *info, int argc, char **argv)
{
    const char *channel = option_named("channel", argc, argv), *traced = option_named("traced", argc, argv),
               *program = option_named("program", argc, argv), *mask = option_named("mask", argc, argv);
    if (channel && strcmp(channel, "probe") == 0)
        _exit(PLUGIN_PROBE_STATUS);
    if (mask) /* see exec.c */
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(uint64_t){strtoull(mask, NULL, 16)}, NULL,
                sizeof(uint64_t));
    struct source_process *process = &plugin.process;
    process->channel = channel ? channel_attach((int)strtol(channel, NULL, 10)) : NULL;
    if (!find_guest(info->target) || !channel ||
        (process->channel && process->channel->version != CHANNEL_VERSION)) {
        fputs("unspool: the plugin works only under 'unspool record' of the same version\n", stderr);
        return 1;
    }
    /* The recording may have ended during an exec. The program then runs on, untraced. */
    if (!process->channel)
        return 0;
    process->pid = getpid();
    process->program = program ? strdup(program) : NULL;
    plugin.is_traced = !traced || strcmp(traced, "0") != 0;
    exec_note_ignored_signals();
    counter_open();
    forks_watch();
    endings_watch_messages();
    register_hooks(id);
    return 0;
}
