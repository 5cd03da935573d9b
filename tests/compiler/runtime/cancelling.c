/* The model counts to its input. */
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "model.h"

static const int64_t ENDLESS = 1LL << 47;
static tensorkiln_context *context;

static int32_t count_to(int64_t n) {
    int64_t reached = -1;
    int32_t status = model_infer(context, &n, &reached);
    assert(status ? strstr(model_error(context), "cancelled") != NULL : reached == n);
    return status;
}

static void *cancel_soon(void *unused) {
    usleep(20000);
    model_cancel(context);
    return unused;
}

static void on_alarm(int number) { model_cancel(context); }

static int32_t stop_at_second_call(void *calls) { return ++*(int *)calls == 2; }

int main(void) {
    assert(model_create(NULL, &context) == TENSORKILN_OK);
    pthread_t thread;
    pthread_create(&thread, NULL, cancel_soon, NULL);
    assert(count_to(ENDLESS) == TENSORKILN_CANCELLED);
    pthread_join(thread, NULL);
    assert(count_to(3) == TENSORKILN_CANCELLED);
    model_resume(context);
    assert(count_to(100000) == TENSORKILN_OK);

    assert(signal(SIGALRM, on_alarm) == SIG_DFL);
    ualarm(20000, 0);
    assert(count_to(ENDLESS) == TENSORKILN_CANCELLED);
    model_resume(context);

    int calls = 0;
    model_watch(context, stop_at_second_call, &calls);
    assert(count_to(ENDLESS) == TENSORKILN_CANCELLED && calls == 2);
    assert(count_to(3) == TENSORKILN_OK);
    model_destroy(context);
    return 0;
}
