/* Takes requests on standard input and answers on standard output, so that one program serves a local run, qemu
   and ssh. runner.py is the other side. All numbers are little-endian. */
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

#include "backend.h"
#include "guarded.h"

enum { PREPARE, RUN };
enum { DONE, UNSUPPORTED };

/* PREPARE is followed by a gv_layer. Then come the input, weights, bias and scales whose sizes are not 0. */
typedef struct {
    int32_t operation, arithmetic, fill, guard_front;
    double timeout;
    uint64_t sizes[OUTPUT + 1];
} request;

/* Followed by the text, then the output. */
typedef struct {
    int32_t status, text_size;
    double seconds;
} reply;

static int requests, replies;
static gv_job job;

__attribute__((weak)) void backend_upload(const gv_job *unused) { (void)unused; }
__attribute__((weak)) void backend_download(const gv_job *unused) { (void)unused; }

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

static const void *receive_tensor(const request *r, slot which) {
    void *data = guarded_buffer(which, r->sizes[which], 0xFF, r->guard_front);
    receive(data, r->sizes[which]);
    guarded_seal(which);
    return data;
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

static void prepare(const request *r) {
    receive(&job.layer, sizeof job.layer);
    job.arithmetic = r->arithmetic;
    job.weights = receive_tensor(r, WEIGHTS);
    job.bias = receive_tensor(r, BIAS);
    job.weights_scale = receive_tensor(r, SCALES);
    const char *refusal = backend_prepare(&job);
    answer(refusal ? UNSUPPORTED : DONE, refusal ? refusal : "", 0);
}

static void run(const request *r) {
    if (r->sizes[INPUT]) job.input = receive_tensor(r, INPUT);
    if (r->sizes[WEIGHTS]) job.weights = receive_tensor(r, WEIGHTS);
    if (r->sizes[BIAS]) job.bias = receive_tensor(r, BIAS);
    job.output = memset(guarded_buffer(OUTPUT, r->sizes[OUTPUT], r->fill, r->guard_front), r->fill, r->sizes[OUTPUT]);
    backend_upload(&job);
    set_alarm(r->timeout);
    double start = now();
    const char *refusal = backend_run(&job);
    double seconds = now() - start;
    set_alarm(0);
    backend_download(&job);
    char violations[2048];
    guarded_report(violations, sizeof violations);
    answer(refusal ? UNSUPPORTED : DONE, refusal ? refusal : violations, seconds);
    if (!refusal) transmit(job.output, r->sizes[OUTPUT]);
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
    /* Whatever a kernel prints must not touch the pipe. */
    requests = dup(0);
    replies = dup(1);
    dup2(2, 1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGALRM, SIG_DFL);
    guarded_install();
    transmit("graph-validate runner\n", 22);
    answer(DONE, features(), 0);
    for (request r;;) {
        receive(&r, sizeof r);
        (r.operation == PREPARE ? prepare : run)(&r);
    }
}
