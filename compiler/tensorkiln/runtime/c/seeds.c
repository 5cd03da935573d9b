/* Seeds for the random operators that were given none. They need only differ: generated code hashes them. */
#include "runtime.h"

#include <time.h>

uint64_t tk_fresh_seed(tk_context *context) {
    if (!context->last_seed) {
        struct timespec now = {0};
        clock_gettime(CLOCK_REALTIME, &now);
        context->last_seed = ((uint64_t)now.tv_sec << 30 | (uint64_t)now.tv_nsec) ^ (uint64_t)(uintptr_t)context << 20;
    }
    return ++context->last_seed;
}
