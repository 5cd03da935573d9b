/* Runs the compiled models `vision` and `mlp` from four threads. Each run must give the bits of the first, which are
 * printed. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "mlp.h"
#include "vision.h"

enum { THREADS = 4, BATCH = 2, PIXELS = 3 * 24 * 24, FEATURES = 64, CLASSES = 10 };

static float image[BATCH * PIXELS], first[BATCH * CLASSES];

static void classify(int32_t threads, float *probabilities) {
    tensorkiln_options options = {.size = sizeof options, .threads = threads};
    tensorkiln_context *eye, *head;
    assert(vision_create(&options, &eye) == TENSORKILN_OK && mlp_create(&options, &head) == TENSORKILN_OK);
    /* The second batch makes the contexts' buffers grow. */
    for (int64_t batch = 1; batch <= BATCH; batch++) {
        tensorkiln_tensor features, classes;
        assert(vision_infer(eye, batch, image, &features) == TENSORKILN_OK && features.shape[1] == FEATURES);
        assert(mlp_infer(head, batch, features.data, &classes) == TENSORKILN_OK && classes.shape[0] == batch);
        memcpy(probabilities, classes.data, (size_t)batch * CLASSES * sizeof(float));
    }
    vision_destroy(eye);
    mlp_destroy(head);
}

static void *check_again(void *unused) {
    for (int32_t threads = 1; threads <= 2; threads++) {
        float again[BATCH * CLASSES];
        classify(threads, again);
        assert(!memcmp(again, first, sizeof first));
    }
    return unused;
}

int main(void) {
    for (int index = 0; index < BATCH * PIXELS; index++) image[index] = (float)(index % 17 - 8) / 8;
    classify(1, first);
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++) assert(!pthread_create(&threads[index], NULL, check_again, NULL));
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    for (int index = 0; index < BATCH * CLASSES; index++) printf("%.9g\n", first[index]);
}
