/* Goes before a signal handler. QEMU 7.2 enters one on x86-64 with the stack misaligned. */
#pragma once

#ifdef __x86_64__
#define HANDLER __attribute__((noinline, force_align_arg_pointer))
#else
#define HANDLER __attribute__((noinline))
#endif
