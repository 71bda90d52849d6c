#include "record/self_test/known_program.h"

#include "base/output_file.h"

#include <elf.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#define MACHINE EM_X86_64
#define PROGRAM_COUNTER rip
#define KNOWN_CODE                                                                       \
    "   mov $500, %r12d; mov $1, %ebx\n"                                                 \
    "1: imul $69069, %ebx, %ebx; inc %ebx\n"                                             \
    "   test $0x10000, %ebx; jz 2f; call 5f\n"                                           \
    "2: lea 4f(%rip), %rax; lea 5f(%rip), %rdx; test $0x20000, %ebx; cmovz %rdx, %rax\n" \
    "   mov %ebx, %edi; shr $29, %edi; call *%rax\n"                                     \
    "   test $63, %r12d; jnz 3f; mov $39, %eax; syscall\n" /* getpid */                  \
    "3: dec %r12d; jnz 1b\n"                                                             \
    "   mov $231, %eax; xor %edi, %edi; syscall\n" /* exit_group */                      \
    "4: dec %edi; js 5f; call 4b; nop\n"                                                 \
    "5: ret\n"
#elif defined(__aarch64__)
#define MACHINE EM_AARCH64
#define PROGRAM_COUNTER pc
#define KNOWN_CODE                                                                   \
    "   mov w19, #500; mov w20, #1; mov w21, #3533; movk w21, #1, lsl #16\n"         \
    "1: mul w20, w20, w21; add w20, w20, #1\n"                                       \
    "   tbz w20, #16, 2f; bl 5f\n"                                                   \
    "2: adr x1, 4f; adr x2, 5f; tst w20, #0x20000; csel x1, x2, x1, eq\n"            \
    "   lsr w0, w20, #29; blr x1\n"                                                  \
    "   tst w19, #63; b.ne 3f; mov x8, #172; svc #0\n" /* getpid */                  \
    "3: subs w19, w19, #1; b.ne 1b\n"                                                \
    "   mov x8, #94; mov x0, #0; svc #0\n" /* exit_group */                          \
    "4: subs w0, w0, #1; b.mi 5f; str x30, [sp, #-16]!; bl 4b; ldr x30, [sp], #16\n" \
    "5: ret\n"
#endif

#ifdef KNOWN_CODE
__asm__(".pushsection .rodata; .balign 4; known_code:\n" KNOWN_CODE "known_code_end: .popsection");
__attribute__((visibility("hidden"))) extern const uint8_t known_code[], known_code_end[];

enum { LOAD_ADDRESS = 0x400000, LARGEST_PAGE = 1 << 16, MOST_STEPS = 1000000 };

bool known_program_write(const char *path, struct error *error)
{
    AUTO(buffer_free) struct buffer file = {0};
    size_t start = sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr),
           size = (uintptr_t)known_code_end - (uintptr_t)known_code;
    const Elf64_Ehdr header = {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                               ET_EXEC,
                               MACHINE,
                               EV_CURRENT,
                               LOAD_ADDRESS + start,
                               .e_phoff = sizeof header,
                               .e_ehsize = sizeof header,
                               .e_phentsize = sizeof(Elf64_Phdr),
                               .e_phnum = 1};
    const Elf64_Phdr segment = {PT_LOAD,      PF_R | PF_X,  0,           LOAD_ADDRESS, LOAD_ADDRESS,
                                start + size, start + size, LARGEST_PAGE};
    buffer_add(&file, &header, sizeof header);
    buffer_add(&file, &segment, sizeof segment);
    buffer_add(&file, known_code, size);
    return output_file_save(path, &file, error) &&
           (chmod(path, 0755) == 0 || FAIL_ERRNO(error, "cannot make %s executable", path));
}

/* On AArch64, stepping over a system call may stop twice at the next instruction. None of the program's
 * instructions leads to itself. */
static bool add_step(address_list *addresses, uint64_t address)
{
    return (addresses->count && *VEC_LAST(addresses) == address) || VEC_PUSH(addresses, address);
}

bool known_program_step(const char *path, address_list *addresses, struct error *error)
{
    int status = 0;
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid < 0)
        return FAIL_ERRNO(error, "cannot run %s", path);
    if (pid == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0L, 0L) == 0)
            execl(path, path, NULL);
        _exit(EXIT_FAILURE);
    }
    for (unsigned steps = 0; waitpid(pid, &status, 0) == pid && WIFSTOPPED(status); steps++) {
        struct user_regs_struct registers = {0};
        struct iovec place = {&registers, sizeof registers};
        if (WSTOPSIG(status) != SIGTRAP || steps == MOST_STEPS ||
            ptrace(PTRACE_GETREGSET, pid, (long)NT_PRSTATUS, &place) != 0 ||
            !add_step(addresses, registers.PROGRAM_COUNTER) || ptrace(PTRACE_SINGLESTEP, pid, 0L, 0L) != 0)
            kill(pid, SIGKILL);
    }
    return (WIFEXITED(status) && WEXITSTATUS(status) == 0 && addresses->count) ||
           FAIL(error, "cannot single-step %s; that needs ptrace, and a folder whose programs may run", path);
}
#else
bool known_program_write(const char *path, struct error *error)
{
    (void)path;
    return FAIL(error, "the self-test has a program only for x86-64 and AArch64");
}

bool known_program_step(const char *path, address_list *addresses, struct error *error)
{
    (void)addresses;
    return known_program_write(path, error);
}
#endif
