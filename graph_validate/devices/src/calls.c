/* Makes guarded buffers and calls a user's functions, a request at a time. caller.py is the other side. */
#include <fenv.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "guarded.h"
#include "wire.h"

#define FLOAT_REGISTERS 8
#define WORDS 64
#define SCRATCH_ALIGNMENT 16 /* as from malloc */

enum { BEGIN, ALLOCATE, CALL, READ };
enum { POISONED, SEALED, WRITABLE };

/* BEGIN forgets every buffer, and has no answer. Its `fill` is that of gv_alloc.
   ALLOCATE is followed by the content, unless it is POISONED. The answer is followed by the address.
   CALL is followed by the arguments. It has two answers, the guards' and the kernel's own, and then an outcome.
   READ is answered, and then come the bytes. */
typedef struct {
    int32_t operation, fill, at_front, alignment, content, number; /* of the buffer, or of the function */
    uint64_t address, size;
    double timeout;
} request;

typedef struct {
    uint64_t returned, changed_registers; /* a bit for each, in the order of trampoline.S; the top one for rounding */
} outcome;

typedef void function(void);
extern function *const gv_functions[]; /* of functions.c */

/* Floats and whole numbers go into separate registers, and the words that are left over onto the stack in order. So
   this one prototype can stand for any function, once abi.py has put each argument in its place. */
#define EIGHT(x) x, x, x, x, x, x, x, x
#define EIGHT_OF(a, at) a[at], a[at + 1], a[at + 2], a[at + 3], a[at + 4], a[at + 5], a[at + 6], a[at + 7]
#if defined(__arm__) && !defined(__ARM_PCS_VFP) /* Android's, where floats travel as words do */
typedef uint64_t any_function(EIGHT(EIGHT(uintptr_t)));
#define FLOATS(f)
#else
typedef uint64_t any_function(EIGHT(double), EIGHT(EIGHT(uintptr_t)));
#define FLOATS(f) EIGHT_OF(f, 0),
#endif

/* The trampoline calls gv_callee with gv_given in the callee-saved registers, and stores them in gv_left. */
#define SAVED_REGISTERS 32
function *gv_callee;
uint64_t gv_given[SAVED_REGISTERS], gv_left[SAVED_REGISTERS], gv_kept[SAVED_REGISTERS];
#if defined(__ELF__) && (defined(__aarch64__) || defined(__arm__) || defined(__x86_64__) || defined(__riscv))
any_function gv_trampoline;
#else
#define gv_trampoline ((any_function *)gv_callee)
#endif

static int slots, scratch_fill, at_front, status;
static char reason[2048];

static int ends_with(int ending, const char *why) {
    if (status != GV_FAILED) {
        status = ending;
        snprintf(reason, sizeof reason, "%s", why ? why : "");
    }
    return 1;
}

int gv_fail(const char *why) { return ends_with(GV_FAILED, why); }
int gv_decline(const char *why) { return ends_with(GV_UNSUPPORTED, why); }

void *gv_alloc(size_t size) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "gv_alloc(%zu)", size);
    int slot = __atomic_fetch_add(&slots, 1, __ATOMIC_SEQ_CST);
    return memset(gv_guarded_buffer(slot, name, size, SCRATCH_ALIGNMENT, scratch_fill, at_front), scratch_fill, size);
}

static void allocate(const request *r) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%d", r->number); /* the caller has the names */
    void *data = gv_guarded_buffer(slots, name, r->size, r->alignment, r->fill, at_front);
    if (r->content == POISONED) memset(data, r->fill, r->size);
    else gv_receive(data, r->size);
    if (r->content == SEALED) gv_guarded_seal(slots);
    slots++;
    gv_answer(GV_DONE, "", 0);
    gv_transmit(&(uint64_t){(uintptr_t)data}, sizeof(uint64_t));
}

static void call(const request *r) {
    double f[FLOAT_REGISTERS];
    uintptr_t w[WORDS];
    gv_receive(f, sizeof f);
    gv_receive(w, sizeof w);
    for (int at = 0; at < SAVED_REGISTERS; at++) gv_left[at] = gv_given[at] = 0x5A17C0DE5A17C000 + 0x100000001 * at;
    gv_callee = gv_functions[r->number];
    status = GV_DONE;
    reason[0] = '\0';
    outcome o = {0, 0};
    gv_kernel_starts(r->timeout);
    o.returned = gv_trampoline(FLOATS(f) EIGHT_OF(w, 0), EIGHT_OF(w, 8), EIGHT_OF(w, 16), EIGHT_OF(w, 24),
                               EIGHT_OF(w, 32), EIGHT_OF(w, 40), EIGHT_OF(w, 48), EIGHT_OF(w, 56));
    double seconds = gv_kernel_ends();
    for (int at = 0; at < SAVED_REGISTERS; at++) o.changed_registers |= (uint64_t)(gv_left[at] != gv_given[at]) << at;
    o.changed_registers |= (uint64_t)(fegetround() != FE_TONEAREST) << 63;
    fesetround(FE_TONEAREST);
    char violations[2048];
    gv_guarded_report(violations, sizeof violations);
    gv_answer(GV_DONE, violations, seconds);
    gv_answer(status, reason, 0);
    gv_transmit(&o, sizeof o);
}

void gv_serve(void) {
    request r;
    gv_receive(&r, sizeof r);
    if (r.operation == BEGIN) {
        gv_guarded_forget();
        slots = 0;
        scratch_fill = r.fill;
        at_front = r.at_front;
    }
    if (r.operation == ALLOCATE) allocate(&r);
    if (r.operation == CALL) call(&r);
    if (r.operation == READ) {
        gv_answer(GV_DONE, "", 0);
        gv_transmit((void *)(uintptr_t)r.address, r.size);
    }
}
