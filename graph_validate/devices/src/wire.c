#include "wire.h"

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/prctl.h>
#endif

#define LINE_CLOSED 74 /* the exit status that boards.py knows */

/* Followed by the text. */
typedef struct {
    int32_t status, text_size;
    double seconds;
} reply;

static int requests, replies;
static volatile pid_t kernels_process; /* 0 between kernels. A process that a kernel forks must not answer */
static double started;

void gv_receive(void *data, size_t size) {
    for (ssize_t count; size; data = (char *)data + count, size -= (size_t)count)
        if ((count = read(requests, data, size)) <= 0) _exit(LINE_CLOSED);
}

void gv_transmit(const void *data, size_t size) {
    for (ssize_t count; size; data = (const char *)data + count, size -= (size_t)count)
        if ((count = write(replies, data, size)) <= 0) _exit(LINE_CLOSED);
}

void gv_answer(int status, const char *text, double seconds) {
    reply header = {status, (int32_t)strlen(text), seconds};
    gv_transmit(&header, sizeof header);
    gv_transmit(text, strlen(text));
}

/* SIGALRM ends the process. The runner keeps its own time, so that a hung kernel cannot stay behind on a board. */
static void set_alarm(double seconds) {
    struct itimerval timer = {.it_value = {(time_t)seconds, (suseconds_t)((seconds - (double)(time_t)seconds) * 1e6)}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void gv_kernel_starts(double timeout) {
    kernels_process = getpid();
    set_alarm(timeout);
    started = now();
}

double gv_kernel_ends(void) {
    double seconds = now() - started;
    set_alarm(0);
    kernels_process = 0;
    return seconds;
}

int gv_kernel_is_running(void) { return kernels_process == getpid(); }

int gv_has_sme; /* for trampoline.S */

#if defined(__riscv)
static void skip_instruction(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    ((ucontext_t *)context)->uc_mcontext.__gregs[0] += 4;
}
#endif

/* Words, and NAME=BITS for each scalable extension. The bits are 0 where the processor lacks it. */
static const char *features(void) {
    static char text[64];
#if defined(__aarch64__) && defined(__linux__)
    /* The bits are HWCAP_ASIMDHP, HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_SME2. */
    unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
    int sve = prctl(51, 0, 0, 0, 0), sme = prctl(64, 0, 0, 0, 0); /* PR_SVE_GET_VL and PR_SME_GET_VL */
    gv_has_sme = sme > 0;
    snprintf(text, sizeof text, "%s %s %s %s sve=%d sme=%d", first >> 10 & 1 ? "f16" : "", first >> 20 & 1 ? "dot" : "",
             second >> 13 & 1 ? "i8mm" : "", second >> 37 & 1 ? "sme2" : "", sve > 0 ? (sve & 0xFFFF) * 8 : 0,
             sme > 0 ? (sme & 0xFFFF) * 8 : 0);
#elif defined(__AVXVNNI__) || (defined(__AVX512VNNI__) && defined(__AVX512VL__))
    strcpy(text, "dot");
#elif defined(__aarch64__) && defined(__APPLE__)
    strcpy(text, "f16 dot");
#elif defined(__riscv)
    /* qemu 7 does not list the vector extension in AT_HWCAP, so we try to read its register vlenb. */
    long bytes = 0;
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skip_instruction, .sa_flags = SA_SIGINFO}, NULL);
    __asm__ volatile("csrr %0, 0xC22" : "+r"(bytes));
    snprintf(text, sizeof text, "rvv=%ld", bytes * 8);
#endif
    return text;
}

int main(void) {
    static const char greeting[] = "graph-validate runner\n";
    /* Whatever a kernel prints must not touch the pipe, nor be lost in a crash. */
    requests = dup(0);
    replies = dup(1);
    dup2(2, 1);
    setvbuf(stdout, NULL, _IONBF, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGALRM, SIG_DFL);
    gv_transmit(greeting, strlen(greeting));
    gv_answer(GV_DONE, features(), 0);
    gv_watch_for_crashes();
    for (;;) gv_serve();
}
