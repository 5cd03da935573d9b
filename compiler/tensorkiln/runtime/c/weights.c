/* Finds the weights: inside the library, or in a file that ends with their SHA-256 in hexadecimal. */
#include "runtime.h"

const void *tk_weights(tk_context *context) { return context->weights; }

#ifdef __wasm__

bool tk_open_weights(tk_context *context, const char *path) {
    (void)path;
    context->weights = context->model->weights;
    return true;
}

void tk_close_weights(tk_context *context) { (void)context; }

#else
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DIGEST_LENGTH = 64 };

static bool map_weights(tk_context *context, const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        tk_report(context, TENSORKILN_BAD_WEIGHTS, "cannot open the weights file '%s': %s", path, strerror(errno));
        return false;
    }
    /* Hashing gigabytes would make loading slow. The length and the last bytes expose a cut or a foreign file. */
    char digest[DIGEST_LENGTH + 1];
    if (pread(file, digest, sizeof digest, context->model->weights_bytes) != DIGEST_LENGTH ||
        memcmp(digest, context->model->weights_digest, DIGEST_LENGTH)) {
        tk_report(context, TENSORKILN_BAD_WEIGHTS, "the weights file '%s' is cut short, or belongs to another library",
                  path);
    } else {
        size_t bytes = (size_t)context->model->weights_bytes + DIGEST_LENGTH;
        void *mapped = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
        if (mapped == MAP_FAILED)
            tk_report(context, TENSORKILN_OUT_OF_MEMORY, "cannot map the weights file '%s': %s", path, strerror(errno));
        else
            context->weights = mapped;
    }
    close(file);
    return context->weights != NULL;
}

static bool find_weights(tk_context *context, const char *path) {
    context->weights = context->model->weights;
    if (context->weights) return true;
    if (path) return map_weights(context, path);
    Dl_info library;
    char beside[4096];
    snprintf(beside, sizeof beside, "%s.weights", dladdr(context->model, &library) ? library.dli_fname : "");
    return map_weights(context, beside);
}

bool tk_open_weights(tk_context *context, const char *path) {
    if (!find_weights(context, path)) return false;
    tk_prefer_huge_pages(context->weights, (size_t)context->model->weights_bytes);
    return true;
}

void tk_close_weights(tk_context *context) {
    if (context->weights && !context->model->weights)
        munmap((void *)context->weights, (size_t)context->model->weights_bytes + DIGEST_LENGTH);
}

#endif
