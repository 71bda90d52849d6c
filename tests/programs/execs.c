/* Starts the program in the second argument, in the way that the first names. With "show", it prints its
 * arguments and the variable X instead. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *arguments[] = {"other name", "show", "a,b", "", NULL};
static char *variables[] = {"X=1,2", "LD_BIND_NOW=1", NULL};

static void *exec_path(void *path)
{
    execve(path, arguments, variables);
    exit(errno);
}

static int copy_to_memory(const char *path)
{
    int copy = memfd_create("program", MFD_CLOEXEC);
    return sendfile(copy, open(path, O_RDONLY | O_CLOEXEC), NULL, 1 << 30) > 0 ? copy : -1;
}

int main(int count, char **words)
{
    const char *way = words[1];
    pthread_t thread;
    pid_t child;
    if (!strcmp(way, "show")) {
        for (int i = 0; i < count; i++)
            printf("%s|", words[i]);
        return printf("%s\n", getenv("X")) < 0;
    }
    if (!strcmp(way, "spawn")) {
        int failure = posix_spawn(&child, words[2], NULL, NULL, arguments, variables);
        return failure ? failure : wait(NULL) != child;
    }
    if (!strcmp(way, "thread") && pthread_create(&thread, NULL, exec_path, words[2]) == 0)
        pthread_join(thread, NULL);
    if (!strcmp(way, "at"))
        syscall(SYS_execveat, open(dirname(strdup(words[2])), O_PATH | O_CLOEXEC), strrchr(words[2], '/') + 1,
                arguments, variables, 0);
    if (!strcmp(way, "memory"))
        syscall(SYS_execveat, copy_to_memory(words[2]), "", arguments, variables, AT_EMPTY_PATH);
    if (!strcmp(way, "close"))
        closefrom(3);
    if (!strcmp(way, "path") || !strcmp(way, "close"))
        exec_path(words[2]);
    return 100;
}
