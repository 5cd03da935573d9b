/* The time and work of each kernel, in a model compiled with --profile. */
#include "runtime.h"

#include <time.h>

int64_t tk_nanoseconds(tk_context *context) {
    (void)context;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void tk_account(tk_context *context, int64_t kernel, int64_t started, int64_t operations, int64_t bytes) {
    int64_t elapsed = tk_nanoseconds(context) - started;
    if ((size_t)kernel >= context->profile_count) {
        size_t count = (size_t)kernel + 1;
        tensorkiln_kernel_profile *grown = realloc(context->profile, count * sizeof *grown);
        if (!grown) {
            tk_report(context, TENSORKILN_OUT_OF_MEMORY, "out of memory");
            return;
        }
        memset(grown + context->profile_count, 0, (count - context->profile_count) * sizeof *grown);
        context->profile = grown;
        context->profile_count = count;
    }
    tensorkiln_kernel_profile *entry = &context->profile[kernel];
    entry->calls++;
    entry->nanoseconds += elapsed;
    entry->operations += operations;
    entry->bytes += bytes;
}

size_t tk_profile(const tk_context *context, const tensorkiln_kernel_profile **kernels) {
    if (!context || !kernels) return 0;
    *kernels = context->profile;
    return context->profile_count;
}
