/* A child and a grandchild, each with work of its own. With arguments, the child execs them. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int wait_for(pid_t child)
{
    int status;
    waitpid(child, &status, 0);
    return WEXITSTATUS(status);
}

int main(int argc, char **argv)
{
    pid_t child = fork();
    if (child)
        return printf("%d\n", wait_for(child)) < 0;
    execl("/no/such/program", "none", (char *)NULL);
    if (argc > 1)
        execv(argv[1], argv + 1);
    child = fork();
    return child ? wait_for(child) + 1 : (int)strtol("41", NULL, 10);
}
