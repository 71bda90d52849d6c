/* Lets posix_spawn report that it failed.
 *
 * posix_spawn makes a vfork: the child shares its parent's memory, and the parent sleeps until the child has
 * made an exec or ended. If the exec fails, glibc's child leaves the error on its parent's stack. QEMU makes
 * a fork instead, so the call would seem to succeed, and make would not run a script that has no #! line. So
 * the parent is made to wait here, and is given what a child that ended had changed at the top of its stack.
 */
#include "emulate/plugin/plugin.h"

#include <sys/mman.h>

enum { TOP_SIZE = 1024, PAUSE_MICROSECONDS = 500 };

/* The parent and the child share this. */
static _Thread_local struct stack_top {
    uint64_t address;
    uint8_t at_fork[TOP_SIZE], at_end[TOP_SIZE];
} * top;

static void drop_top(void)
{
    if (top)
        munmap(top, sizeof *top);
    top = NULL;
}

/* Without a ring, the process may be in another PID namespace than /proc, which then cannot tell of its
 * child. */
void spawn_begins(void)
{
    uint64_t registers[REGISTER_COUNT];
    drop_top();
    if (!plugin.process.first_ring || !registers_read(registers))
        return;
    void *memory = mmap(NULL, sizeof *top, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return;
    top = memory;
    top->address = registers[REGISTER_STACK];
    if (guest_read(top->address, top->at_fork, TOP_SIZE))
        memcpy(top->at_end, top->at_fork, TOP_SIZE);
    else
        drop_top();
}

void spawn_child_ends(void)
{
    if (top)
        guest_read(top->address, top->at_end, TOP_SIZE);
}

static bool is_before_exec(pid_t child)
{
    enum { FORKED_WITHOUT_EXEC = 0x40 }; /* PF_FORKNOEXEC in Linux */
    struct task_status status = task_status_of(child);
    return status.state != 'Z' && (status.flags & FORKED_WITHOUT_EXEC);
}

/* Only the bytes that the child changed are written, as other threads may have changed the rest. */
void spawn_await_child(pid_t child)
{
    if (!top)
        return;
    while (child > 0 && is_before_exec(child))
        usleep(PAUSE_MICROSECONDS);
    uint8_t *stack = (uint8_t *)guest_memory(top->address);
    for (size_t i = 0; i < TOP_SIZE; i++)
        if (top->at_end[i] != top->at_fork[i])
            stack[i] = top->at_end[i];
    drop_top();
}
