/* Runs the models `twice` and `thrice` from four threads, each making and destroying contexts of its own. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "thrice.h"
#include "twice.h"

enum { THREADS = 4, COUNT = 300 };

static void *use_models(void *unused) {
    float x[COUNT], doubled[COUNT];
    for (int index = 0; index < COUNT; index++) x[index] = (float)index;
    for (int round = 0; round < 3; round++) {
        tensorkiln_options options = {.size = sizeof options, .threads = 1 + round};
        tensorkiln_context *first, *second;
        assert(twice_create(&options, &first) == TENSORKILN_OK && thrice_create(&options, &second) == TENSORKILN_OK);

        const int64_t shape[] = {COUNT};
        tensorkiln_tensor input = {x, shape, 1, TENSORKILN_INT32}, tripled;
        tensorkiln_output output = {.buffer = doubled, .capacity = sizeof doubled - 1};
        assert(twice_run(first, &input, 1, &output, 1) == TENSORKILN_INVALID_ARGUMENT);
        assert(!strcmp(twice_error(first), "input 'x' has type int32, but the model takes float32"));
        input.dtype = TENSORKILN_FLOAT32;
        assert(twice_run(first, &input, 1, &output, 0) == TENSORKILN_INVALID_ARGUMENT);
        assert(twice_run(first, &input, 1, &output, 1) == TENSORKILN_INVALID_ARGUMENT);
        assert(!strcmp(twice_error(first), "output 'y' needs 1200 bytes, but its buffer holds 1199"));
        output.capacity = sizeof doubled;
        assert(twice_run(first, &input, 1, &output, 1) == TENSORKILN_OK && output.tensor.data == doubled);
        assert(!*twice_error(first) && !twice_take_output(first, 0));

        assert(thrice_infer(second, 1, doubled, &tripled) == TENSORKILN_OK);
        assert(thrice_infer(second, COUNT, doubled, &tripled) == TENSORKILN_OK && tripled.shape[0] == COUNT);
        float *result = thrice_take_output(second, 0);
        twice_destroy(first);
        thrice_destroy(second);
        for (int index = 0; index < COUNT; index++) assert(result[index] == 6 * x[index]);
        thrice_free(result);
    }
    return unused;
}

int main(void) {
    assert(twice_abi_version() == TENSORKILN_ABI_VERSION && strstr(thrice_signature(), "\"float32\""));
    tensorkiln_options wrong = {.size = sizeof wrong, .threads = -1};
    tensorkiln_context *refused;
    assert(twice_create(&wrong, &refused) == TENSORKILN_INVALID_ARGUMENT && strstr(twice_error(refused), "threads"));
    assert(twice_run(refused, NULL, 0, NULL, 0) == TENSORKILN_INVALID_ARGUMENT);
    twice_destroy(refused);

    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++) assert(!pthread_create(&threads[index], NULL, use_models, NULL));
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    puts("fine");
}
