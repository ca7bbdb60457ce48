/* Tells where a kernel crashed, before its signal ends the process. crashes.py reads the lines:
   "SIGNAL ADDRESS" (the address is - if there is none), "at OFFSET MODULE" for each frame, and those of the guards. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>
#ifdef __linux__
#include <link.h>
#include <ucontext.h>
#endif

#include "guarded.h"
#include "wire.h"

#define MOST_FRAMES 12

static char story[8192], handlers_stack[1 << 18];
static uintptr_t faulting_instruction;
static int frames, callers, past_the_handler;

#define TELL(...) snprintf(story + strlen(story), sizeof story - strlen(story), __VA_ARGS__)

#ifdef __linux__
static int tell_if_inside(struct dl_phdr_info *module, size_t size, void *place) {
    (void)size;
    uintptr_t offset = *(uintptr_t *)place - module->dlpi_addr;
    for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && offset - part->p_vaddr < part->p_memsz)
            return TELL("at %zx %s\n", (size_t)offset, module->dlpi_name), 1;
    return 0;
}

static void tell_frame(uintptr_t place) { dl_iterate_phdr(tell_if_inside, &place); }
#else
static void tell_frame(uintptr_t place) { (void)place; }
#endif

static uintptr_t instruction_of(void *context) {
#if defined(__linux__) && defined(__x86_64__)
    return (uintptr_t)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
#elif defined(__linux__) && defined(__aarch64__)
    return ((ucontext_t *)context)->uc_mcontext.pc;
#elif defined(__linux__) && defined(__arm__)
    return ((ucontext_t *)context)->uc_mcontext.arm_pc;
#elif defined(__linux__) && defined(__riscv)
    return ((ucontext_t *)context)->uc_mcontext.__gregs[REG_PC];
#else
    return (void)context, 0;
#endif
}

/* Assembly has no tables to unwind by, but on Arm and RISC-V its caller may still be in the link register. */
static uintptr_t caller_of(void *context) {
#if defined(__linux__) && defined(__aarch64__)
    return ((ucontext_t *)context)->uc_mcontext.regs[30];
#elif defined(__linux__) && defined(__arm__)
    return ((ucontext_t *)context)->uc_mcontext.arm_lr & ~(uintptr_t)1;
#elif defined(__linux__) && defined(__riscv)
    return ((ucontext_t *)context)->uc_mcontext.__gregs[REG_RA];
#else
    return (void)context, 0;
#endif
}

static _Unwind_Reason_Code tell_caller(struct _Unwind_Context *context, void *unused) {
    (void)unused;
    uintptr_t place = _Unwind_GetIP(context);
    if (past_the_handler) tell_frame(place - 1); /* the return address may already be of the next line */
    callers += past_the_handler;
    past_the_handler |= place == faulting_instruction;
    return ++frames < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    static int first_signal;
    static _Thread_local int telling;
    int has_address = (number == SIGSEGV || number == SIGBUS) && info->si_code > 0 && info->si_addr != (void *)-1;
#ifdef SI_KERNEL
    has_address &= info->si_code != SI_KERNEL;
#endif
    if (has_address && gv_guard_takes(info->si_addr)) return;
    if (gv_kernel_is_running()) {
        /* A damaged stack can crash the unwinder. What is known by then is still told. */
        if (!telling++) {
            if (!__atomic_compare_exchange_n(&first_signal, &(int){0}, number, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
                for (;;) pause(); /* another thread crashed first */
            TELL(has_address ? "%d %zx\n" : "%d -\n", number, (size_t)info->si_addr);
            gv_guarded_report(story + strlen(story), sizeof story / 2);
            tell_frame(faulting_instruction = instruction_of(context));
            _Unwind_Backtrace(tell_caller, NULL);
            if (!callers && caller_of(context)) tell_frame(caller_of(context) - 1);
        }
        gv_answer(GV_CRASHED, story, 0);
        number = first_signal;
    }
    signal(number, SIG_DFL);
    raise(number);
}

static void watch_for(int number) {
    struct sigaction action = {.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER}; /* the stack may be what ran out */
    action.sa_sigaction = on_signal;
    sigaction(number, &action, NULL);
}

void gv_watch_guards(void) {
    watch_for(SIGSEGV);
    watch_for(SIGBUS);
}

void gv_watch_for_crashes(void) {
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
    sigaltstack(&(stack_t){.ss_sp = handlers_stack, .ss_size = sizeof handlers_stack}, NULL);
    for (size_t at = 0; at < sizeof numbers / sizeof *numbers; at++) watch_for(numbers[at]);
}

/* The sanitizers read these, if they are linked. The runner ends without freeing, and a kernel may keep memory. */
const char *__asan_default_options(void) { return "detect_leaks=0:print_legend=0:color=never"; }
const char *__ubsan_default_options(void) { return "print_stacktrace=1:color=never"; }
