#define _GNU_SOURCE
#include "kernel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

#define CHUNKS_PER_THREAD 8
#define IDLE_YIELDS 100 /* long enough to bridge two stages of one layer without a sleep */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER;
static struct {
    task *work;
    const void *context;
    size_t count, chunk;
    int seats; /* how many more helpers may join */
} current;
static atomic_size_t next, generation;
static atomic_int helping;

static void take_chunks(void) {
    for (size_t first; (first = atomic_fetch_add(&next, current.chunk)) < current.count;)
        for (size_t index = first; index < first + current.chunk && index < current.count; index++)
            current.work(current.context, index);
}

static void *helper(void *unused) {
    for (size_t seen = 0;;) {
        for (int yields = 0; yields < IDLE_YIELDS && generation == seen; yields++) sched_yield();
        pthread_mutex_lock(&lock);
        while (generation == seen) pthread_cond_wait(&posted, &lock);
        seen = generation;
        int seated = current.seats > 0;
        current.seats -= seated;
        helping += seated;
        pthread_mutex_unlock(&lock);
        if (seated) {
            take_chunks();
            helping--;
        }
    }
    return unused;
}

static int processors(void) {
    static int count;
#ifdef __linux__
    cpu_set_t allowed;
    if (!count && sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
    if (!count) count = (int)sysconf(_SC_NPROCESSORS_ONLN);
    return count;
}

void parallel_for(int threads, size_t count, task *work, const void *context) {
    static int helpers;
    if (threads == 0) threads = processors();
    for (pthread_t thread; helpers < threads - 1 && pthread_create(&thread, NULL, helper, NULL) == 0;) helpers++;

    pthread_mutex_lock(&lock);
    current.work = work;
    current.context = context;
    current.count = count;
    current.chunk = count / ((size_t)threads * CHUNKS_PER_THREAD) + 1;
    current.seats = count > 1 ? threads - 1 : 0;
    next = 0;
    if (current.seats) {
        generation++;
        pthread_cond_broadcast(&posted);
    }
    pthread_mutex_unlock(&lock);

    take_chunks();
    /* A helper that wakes late must not join: the next layer may already be rewriting `current`. */
    pthread_mutex_lock(&lock);
    current.seats = 0;
    pthread_mutex_unlock(&lock);
    while (helping) sched_yield();
}
