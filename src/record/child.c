#include "record/child.h"

#include "base/file.h"

#include <errno.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

char *program_path(const char *name)
{
    if (strchr(name, '/'))
        return access(name, F_OK) == 0 ? strdup(name) : NULL;
    const char *search_path = getenv("PATH");
    AUTO_FREE char *folders = strdup(search_path ? search_path : "/usr/local/bin:/usr/bin:/bin");
    for (char *rest = folders; rest;) {
        const char *folder = strsep(&rest, ":");
        char *path = path_join(folder[0] ? folder : ".", name);
        if (path && access(path, X_OK) == 0 && !path_is_folder(path))
            return path;
        free(path);
    }
    return NULL;
}

sigset_t child_relayed_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGQUIT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    return signals;
}

/* With SIGCHLD ignored, as a parent may leave it, the kernel would throw the program's status away. */
static void prepare_signals(struct child *child)
{
    sigset_t relayed = child_relayed_signals();
    signal(SIGCHLD, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &relayed, &child->old_mask);
}

bool child_start(struct child *child, const char *const *command, int kept_descriptor, struct error *error)
{
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    *child = (struct child){0};
    prepare_signals(child);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &child->old_mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    if (kept_descriptor >= 0)
        posix_spawn_file_actions_adddup2(&actions, kept_descriptor, kept_descriptor);
    int failure =
        posix_spawn(&child->pid, command[0], &actions, &attributes, (char *const *)command, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (!failure)
        return true;
    pthread_sigmask(SIG_SETMASK, &child->old_mask, NULL);
    errno = failure;
    return FAIL_ERRNO(error, "cannot run %s", command[0]);
}

/* The gate closes on exec, so what comes back through it is the errno of a failure. */
static _Noreturn void run_when_released(int gate, const sigset_t *mask, const char *path,
                                        const char *const *command)
{
    char go;
    if (read(gate, &go, 1) == 1) {
        sigprocmask(SIG_SETMASK, mask, NULL);
        execvp(path, (char *const *)command);
        write_fully(gate, &errno, sizeof errno);
    }
    _exit(127);
}

bool child_hold(struct child *child, const char *path, const char *const *command, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL_ERRNO(error, "cannot run %s", path);
    *child = (struct child){.gate = ends[0]};
    prepare_signals(child);
    child->pid = fork();
    if (child->pid == 0) {
        close(ends[0]);
        run_when_released(ends[1], &child->old_mask, path, command);
    }
    if (child->pid < 0) {
        error_set_errno(error, "cannot run %s", path);
        close(ends[0]);
        pthread_sigmask(SIG_SETMASK, &child->old_mask, NULL);
    }
    close(ends[1]);
    return child->pid > 0;
}

bool child_release(struct child *child, const char *path, struct error *error)
{
    int failure = 0;
    if (send(child->gate, "", 1, MSG_NOSIGNAL) != 1 || read(child->gate, &failure, sizeof failure) < 0)
        failure = errno;
    if (!failure) {
        close(child->gate);
        return true;
    }
    child_cancel(child);
    errno = failure;
    return FAIL_ERRNO(error, "cannot run %s", path);
}

void child_cancel(struct child *child)
{
    close(child->gate);
    kill(child->pid, SIGKILL);
    waitpid(child->pid, NULL, 0);
    child->has_ended = true;
    pthread_sigmask(SIG_SETMASK, &child->old_mask, NULL);
}

/* What the terminal sends has reached the program already. */
static void relay_signals(const struct child *child, long milliseconds)
{
    sigset_t relayed = child_relayed_signals();
    siginfo_t signal;
    while (sigtimedwait(&relayed, &signal, &(struct timespec){.tv_nsec = milliseconds * 1000000}) > 0)
        if (!child->has_ended && signal.si_code != SI_KERNEL && signal.si_pid != child->pid)
            kill(child->pid, signal.si_signo);
}

bool child_poll(struct child *child)
{
    int status = 0;
    relay_signals(child, 0);
    if (!child->has_ended && waitpid(child->pid, &status, WNOHANG) != 0) {
        child->has_ended = true;
        child->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
        child->status = child->signal ? 128 + child->signal : WEXITSTATUS(status);
    }
    return child->has_ended;
}

void child_wait(struct child *child)
{
    while (!child_poll(child))
        relay_signals(child, 20);
    pthread_sigmask(SIG_SETMASK, &child->old_mask, NULL);
}
