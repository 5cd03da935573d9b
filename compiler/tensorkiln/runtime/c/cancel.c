/* Stopping a run early.
 *
 * Only the thread that called the run decides that it stops, and says so in its status, which everything else heeds.
 * It counts the work that it does, and looks up about once a millisecond. So a short run pays only for the counting.
 */
#include "runtime.h"

enum {
    CYCLES_BETWEEN_LOOKS = 2000000,
    /* A watcher may be slow: Python's waits up to 5 ms for the interpreter. */
    NANOSECONDS_BETWEEN_WATCHES = 200000000,
};

void tk_cancel(tk_context *context) {
    if (context) atomic_store(&context->is_cancelled, true);
}

void tk_resume(tk_context *context) {
    if (context) atomic_store(&context->is_cancelled, false);
}

void tk_watch(tk_context *context, tensorkiln_watcher *should_stop, void *data) {
    if (context) context->should_stop = should_stop, context->watcher_data = data;
}

static void stop(tk_context *context) { tk_report(context, TENSORKILN_CANCELLED, "the run was cancelled"); }

static bool watcher_objects(tk_context *context) {
    if (!context->should_stop) return false;
    int64_t now = tk_nanoseconds(context);
    if (!context->last_watched) context->last_watched = now;
    if (now - context->last_watched < NANOSECONDS_BETWEEN_WATCHES) return false;
    context->last_watched = 0;
    return context->should_stop(context->watcher_data);
}

bool tk_may_start(tk_context *context) {
    context->credit = CYCLES_BETWEEN_LOOKS;
    context->last_watched = 0;
    if (!atomic_load_explicit(&context->is_cancelled, memory_order_relaxed)) return true;
    stop(context);
    return false;
}

void tk_look_up(tk_context *context, int64_t worker) {
    if (worker) return;
    context->credit = CYCLES_BETWEEN_LOOKS;
    if (watcher_objects(context) || atomic_load_explicit(&context->is_cancelled, memory_order_relaxed)) stop(context);
}
