/* A context's working memory and outputs. Both are kept between runs, so a steady state allocates nothing. */
#include "runtime.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

static void *allocate_aligned(size_t bytes) {
    void *data = NULL;
    if (posix_memalign(&data, TK_ALIGNMENT, bytes)) return NULL;
#ifdef __linux__
    /* Strided walks over large buffers miss the TLB far less on huge pages. */
    enum { PAGE = 4096, WORTH_HUGE_PAGES = 4 << 20 };
    if (bytes >= WORTH_HUGE_PAGES)
        madvise((void *)(((uintptr_t)data + PAGE - 1) & -(uintptr_t)PAGE), bytes - PAGE, MADV_HUGEPAGE);
#endif
    return data;
}

static void *grow(tk_context *context, tk_block *block, int64_t bytes, bool keeps_contents) {
    if (block->data && bytes >= 0 && bytes <= block->capacity) return block->data;
    tk_block grown = {NULL, keeps_contents && bytes < 2 * block->capacity ? 2 * block->capacity : bytes};
    if (!keeps_contents) {
        free(block->data);
        *block = (tk_block){0};
    }
    /* The spare line keeps an empty block from being null. */
    if (bytes >= 0 && grown.capacity < PTRDIFF_MAX - TK_ALIGNMENT)
        grown.data = allocate_aligned((size_t)grown.capacity + TK_ALIGNMENT);
    if (!grown.data) {
        tk_report(context, TENSORKILN_OUT_OF_MEMORY, "cannot allocate %llu bytes", (unsigned long long)bytes);
        return NULL;
    }
    if (block->data) memcpy(grown.data, block->data, (size_t)block->capacity);
    free(block->data);
    *block = grown;
    return grown.data;
}

static void *grow_slot(tk_context *context, int64_t slot, int64_t bytes, bool keeps_contents) {
    if (slot >= context->slot_count) {
        int64_t count = 2 * slot + 8;
        tk_block *slots = realloc(context->slots, (size_t)count * sizeof(tk_block));
        if (!slots) {
            tk_report(context, TENSORKILN_OUT_OF_MEMORY, "out of memory");
            return NULL;
        }
        memset(slots + context->slot_count, 0, (size_t)(count - context->slot_count) * sizeof(tk_block));
        context->slots = slots;
        context->slot_count = count;
    }
    return grow(context, &context->slots[slot], bytes, keeps_contents);
}

void *tk_reserve(tk_context *context, int64_t slot, int64_t bytes) { return grow_slot(context, slot, bytes, false); }

void *tk_extend(tk_context *context, int64_t slot, int64_t bytes) { return grow_slot(context, slot, bytes, true); }

void tk_output_size(tk_context *context, int64_t index, int64_t axis, int64_t size) {
    context->results[index].shape[axis] = size;
}

void *tk_output(tk_context *context, int64_t index, int64_t bytes) {
    tensorkiln_output *output = &context->outputs[index];
    tk_result *result = &context->results[index];
    if (output->buffer && (uint64_t)bytes > output->capacity) {
        tk_report(context, TENSORKILN_INVALID_ARGUMENT, "output '%s' needs %lld bytes, but its buffer holds %zu",
                  tk_model.outputs[index].name, (long long)bytes, output->capacity);
        return NULL;
    }
    result->is_filled = !output->buffer;
    void *data = output->buffer ? output->buffer : grow(context, &result->block, bytes, false);
    output->tensor.data = data;
    return data;
}

void *model_take_output(tk_context *context, size_t index) {
    if (!context || !context->is_ready || context->status != TENSORKILN_OK || index >= (size_t)tk_model.output_count)
        return NULL;
    tk_result *result = &context->results[index];
    if (!result->is_filled) return NULL;
    void *data = result->block.data;
    result->block = (tk_block){0};
    return data;
}

void model_free(void *data) { free(data); }

void tk_release_memory(tk_context *context) {
    for (int64_t slot = 0; slot < context->slot_count; slot++) free(context->slots[slot].data);
    for (int32_t index = 0; context->results && index < tk_model.output_count; index++) {
        free(context->results[index].block.data);
        free(context->results[index].shape);
    }
    free(context->slots);
    free(context->results);
    free(context->profile);
}
