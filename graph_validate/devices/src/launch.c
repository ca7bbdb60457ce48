/* Plays a Launch (launch.py), of which runner.py is the other side. The build defines KERNELS as X(name) for each. */
#include <stdint.h>
#include <string.h>

#include "guarded.h"
#include "kernel.h"
#include "wire.h"

#define LAUNCH_SLOTS 16 /* the buffers of a launch; those that kernels ask for follow them */
#define MOST_SCRATCH 16
#define MOST_CALLS 8
#define MOST_ARGUMENTS 16

enum { LOAD, PLAY };
enum { INPUT, CONSTANT, SCRATCH, OUTPUT };
enum { WHEN_LOADED, TIMED, UNTIMED };

/* LOAD is followed by its buffers, each constant with its content, and then by its calls.
   PLAY is followed by the content of each input, if `has_inputs`; else those of the last run stay. Its answer,
   if it is done, is followed by the output. */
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

#define X(name) gv_kernel name;
KERNELS
#undef X
#define X(name) name,
static gv_kernel *const kernels[] = {KERNELS};

static int buffer_count, call_count, output;
static buffer_entry buffers[LAUNCH_SLOTS];
static void *addresses[LAUNCH_SLOTS];
static call_entry calls[MOST_CALLS];
static const char *scratch_names[MOST_SCRATCH];

void *scratch(const char *name, size_t size) {
    int at = 0;
    while (at < MOST_SCRATCH && scratch_names[at] && strcmp(scratch_names[at], name)) at++;
    void *data = gv_guarded_buffer(at < MOST_SCRATCH ? LAUNCH_SLOTS + at : SLOTS, name, size, 1, NAN_FILL, 0);
    scratch_names[at] = name;
    return memset(data, NAN_FILL, size);
}

static void *placed(int slot, int fill, int at_front) {
    void *data = gv_guarded_buffer(slot, buffers[slot].name, buffers[slot].size, 1, fill, at_front);
    addresses[slot] = buffers[slot].size ? data : NULL;
    return data;
}

static void receive_buffer(int slot, int at_front) {
    gv_receive(placed(slot, NAN_FILL, at_front), buffers[slot].size);
    gv_guarded_seal(slot);
}

static void poison_buffer(int slot, int fill, int at_front) {
    memset(placed(slot, fill, at_front), fill, buffers[slot].size);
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
    gv_guarded_forget();
    memset(scratch_names, 0, sizeof scratch_names);
    for (int slot = 0; slot < buffer_count; slot++) {
        gv_receive(&buffers[slot], sizeof *buffers);
        addresses[slot] = NULL;
        if (buffers[slot].kind == CONSTANT) receive_buffer(slot, r->guard_front);
        if (buffers[slot].kind == SCRATCH) poison_buffer(slot, NAN_FILL, r->guard_front);
        if (buffers[slot].kind == OUTPUT) output = slot;
    }
    gv_receive(calls, call_count * sizeof *calls);
    const char *refusal = NULL;
    for (const call_entry *call = calls; call < calls + call_count && !refusal; call++)
        if (call->when == WHEN_LOADED) refusal = make_call(call);
    gv_answer(refusal ? GV_UNSUPPORTED : GV_DONE, refusal ? refusal : "", 0);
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
        gv_kernel_starts(r->timeout);
        refusal = make_call(call);
        seconds += gv_kernel_ends();
    }
    char violations[2048];
    gv_guarded_report(violations, sizeof violations);
    gv_answer(refusal ? GV_UNSUPPORTED : GV_DONE, refusal ? refusal : violations, seconds);
    if (!refusal) gv_transmit(addresses[output], buffers[output].size);
}

void gv_serve(void) {
    request r;
    gv_receive(&r, sizeof r);
    (r.operation == LOAD ? load : play)(&r);
}
