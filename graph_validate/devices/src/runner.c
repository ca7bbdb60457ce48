/* Plays a Launch (launch.py). It takes requests on standard input and answers on standard output, so that one program
   serves a local run, qemu and ssh. runner.py is the other side. All numbers are little-endian. The build defines
   KERNELS as X(name) for each kernel. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "guarded.h"
#include "kernel.h"

#define MOST_CALLS 8
#define MOST_ARGUMENTS 16

enum { LOAD, PLAY };
enum { DONE, UNSUPPORTED };
enum { INPUT, CONSTANT, SCRATCH, OUTPUT };
enum { WHEN_LOADED, TIMED, UNTIMED };

/* LOAD is followed by its buffers, each constant with its content, and then by its calls.
   PLAY is followed by the content of each input, if `has_inputs`; else those of the last run stay. */
typedef struct {
    int32_t operation, buffer_count, call_count, has_inputs, fill, guard_front;
    double timeout;
} request;

typedef struct {
    char name[NAME_SIZE];
    int64_t kind, size;
} buffer_entry;

typedef struct {
    int32_t kernel, when, argument_count;
    struct {
        int32_t is_buffer, value; /* a number, or a buffer's place in the launch */
    } arguments[MOST_ARGUMENTS];
} call_entry;

/* Followed by the text, and after a PLAY that is DONE by the output. */
typedef struct {
    int32_t status, text_size;
    double seconds;
} reply;

#define X(name) gv_kernel name;
KERNELS
#undef X
#define X(name) name,
static gv_kernel *const kernels[] = {KERNELS};

static int requests, replies;
static int buffer_count, call_count, output;
static buffer_entry buffers[LAUNCH_SLOTS];
static void *addresses[LAUNCH_SLOTS];
static call_entry calls[MOST_CALLS];

static void receive(void *data, size_t size) {
    for (ssize_t count; size; data = (char *)data + count, size -= (size_t)count)
        if ((count = read(requests, data, size)) <= 0) _exit(0);
}

static void transmit(const void *data, size_t size) {
    for (ssize_t count; size; data = (const char *)data + count, size -= (size_t)count)
        if ((count = write(replies, data, size)) <= 0) _exit(0);
}

static void answer(int status, const char *text, double seconds) {
    reply header = {status, (int32_t)strlen(text), seconds};
    fflush(stdout);
    transmit(&header, sizeof header);
    transmit(text, strlen(text));
}

static void receive_buffer(int slot, int at_front) {
    addresses[slot] = guarded_buffer(slot, buffers[slot].name, buffers[slot].size, NAN_FILL, at_front);
    receive(addresses[slot], buffers[slot].size);
    guarded_seal(slot);
}

static void poison_buffer(int slot, int fill, int at_front) {
    addresses[slot] = guarded_buffer(slot, buffers[slot].name, buffers[slot].size, fill, at_front);
    if (addresses[slot]) memset(addresses[slot], fill, buffers[slot].size);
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

static const char *make_call(const call_entry *call) {
    gv_argument arguments[MOST_ARGUMENTS];
    for (int at = 0; at < call->argument_count; at++) {
        int value = call->arguments[at].value;
        arguments[at] = call->arguments[at].is_buffer ? (gv_argument){addresses[value]} : (gv_argument){.number = value};
    }
    return kernels[call->kernel](arguments);
}

static void load(const request *r) {
    buffer_count = r->buffer_count;
    call_count = r->call_count;
    guarded_forget();
    for (int slot = 0; slot < buffer_count; slot++) {
        receive(&buffers[slot], sizeof *buffers);
        addresses[slot] = NULL;
        if (buffers[slot].kind == CONSTANT) receive_buffer(slot, r->guard_front);
        if (buffers[slot].kind == SCRATCH) poison_buffer(slot, NAN_FILL, r->guard_front);
        if (buffers[slot].kind == OUTPUT) output = slot;
    }
    receive(calls, call_count * sizeof *calls);
    const char *refusal = NULL;
    for (const call_entry *call = calls; call < calls + call_count && !refusal; call++)
        if (call->when == WHEN_LOADED) refusal = make_call(call);
    answer(refusal ? UNSUPPORTED : DONE, refusal ? refusal : "", 0);
}

static void play(const request *r) {
    for (int slot = 0; slot < buffer_count && r->has_inputs; slot++)
        if (buffers[slot].kind == INPUT) receive_buffer(slot, r->guard_front);
    poison_buffer(output, r->fill, r->guard_front);
    const char *refusal = NULL;
    double seconds = 0;
    for (const call_entry *call = calls; call < calls + call_count && !refusal; call++) {
        if (call->when == UNTIMED) refusal = make_call(call);
        if (call->when != TIMED) continue;
        set_alarm(r->timeout);
        double start = now();
        refusal = make_call(call);
        seconds += now() - start;
        set_alarm(0);
    }
    char violations[2048];
    guarded_report(violations, sizeof violations);
    answer(refusal ? UNSUPPORTED : DONE, refusal ? refusal : violations, seconds);
    if (!refusal) transmit(addresses[output], buffers[output].size);
}

static const char *features(void) {
#if defined(__aarch64__) && defined(__linux__)
    static const char *const both[] = {"", "f16", "dot", "f16 dot"};
    unsigned long capabilities = getauxval(AT_HWCAP);
    return both[(capabilities >> 10 & 1) | (capabilities >> 20 & 1) << 1]; /* HWCAP_ASIMDHP, HWCAP_ASIMDDP */
#elif defined(__aarch64__) && defined(__APPLE__)
    return "f16 dot";
#else
    return "";
#endif
}

int main(void) {
    static const char greeting[] = "graph-validate runner\n";
    /* Whatever a kernel prints must not touch the pipe. */
    requests = dup(0);
    replies = dup(1);
    dup2(2, 1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGALRM, SIG_DFL);
    guarded_install();
    transmit(greeting, strlen(greeting));
    answer(DONE, features(), 0);
    for (request r;;) {
        receive(&r, sizeof r);
        (r.operation == LOAD ? load : play)(&r);
    }
}
