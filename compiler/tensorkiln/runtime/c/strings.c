/* Strings. Generated code holds one as a 64-bit number, its address. New ones last until the next run. */
#include "runtime.h"

typedef struct {
    int64_t length;
    unsigned char bytes[];
} string_record;

/* A chunk never moves, and each is at least twice the size of the one before. */
struct tk_string_chunk {
    tk_string_chunk *older;
    size_t capacity, used;
    _Alignas(8) unsigned char bytes[];
};

static const string_record *record_at(int64_t address) { return (const string_record *)(uintptr_t)address; }

static int64_t address_of(const string_record *record) { return (int64_t)(uintptr_t)record; }

static void free_chunks(tk_string_chunk *chunk) {
    while (chunk) {
        tk_string_chunk *older = chunk->older;
        free(chunk);
        chunk = older;
    }
}

void tk_reset_strings(tk_context *context) {
    tk_string_chunk *newest = context->strings;
    if (!newest) return;
    free_chunks(newest->older);
    newest->older = NULL;
    newest->used = 0;
}

void tk_release_strings(tk_context *context) { free_chunks(context->strings); }

static string_record *new_record(tk_context *context, int64_t length) {
    enum { FIRST_CHUNK = 4096 };
    tk_string_chunk *chunk = context->strings;
    uint64_t size = sizeof(string_record) + (((uint64_t)length + 7) & ~(uint64_t)7);
    if (!chunk || size > chunk->capacity - chunk->used) {
        uint64_t capacity = size + (chunk ? 2 * (uint64_t)chunk->capacity : FIRST_CHUNK);
        chunk = capacity < PTRDIFF_MAX ? malloc(sizeof(tk_string_chunk) + (size_t)capacity) : NULL;
        if (!chunk) {
            tk_report(context, TENSORKILN_OUT_OF_MEMORY, "cannot allocate a string of %lld bytes", (long long)length);
            return NULL;
        }
        *chunk = (tk_string_chunk){context->strings, (size_t)capacity, 0};
        context->strings = chunk;
    }
    string_record *record = (string_record *)(chunk->bytes + chunk->used);
    chunk->used += (size_t)size;
    record->length = length;
    return record;
}

int64_t tk_new_string(tk_context *context, const void *bytes, int64_t length) {
    string_record *record = new_record(context, length);
    if (record) memcpy(record->bytes, bytes, (size_t)length);
    return address_of(record);
}

int64_t tk_string_compare(tk_context *context, int64_t left, int64_t right) {
    (void)context;
    const string_record *a = record_at(left), *b = record_at(right);
    int order = memcmp(a->bytes, b->bytes, (size_t)(a->length < b->length ? a->length : b->length));
    return order ? order : a->length - b->length;
}

int64_t tk_string_join(tk_context *context, int64_t left, int64_t right) {
    const string_record *a = record_at(left), *b = record_at(right);
    string_record *joined = new_record(context, a->length + b->length);
    if (!joined) return 0;
    memcpy(joined->bytes, a->bytes, (size_t)a->length);
    memcpy(joined->bytes + a->length, b->bytes, (size_t)b->length);
    return address_of(joined);
}

/* Splitting. */

static bool is_blank(unsigned char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

static bool separates(const string_record *text, int64_t at, const string_record *delimiter) {
    if (!delimiter->length) return is_blank(text->bytes[at]);
    return delimiter->length <= text->length - at && text->bytes[at] == delimiter->bytes[0] &&
           !memcmp(text->bytes + at, delimiter->bytes, (size_t)delimiter->length);
}

int64_t tk_string_split(tk_context *context, int64_t string, int64_t separator, int64_t most_splits, int64_t *parts,
                        int64_t room) {
    const string_record *text = record_at(string), *delimiter = record_at(separator);
    int64_t count = 0, start = 0, stop = text->length;
    while (!delimiter->length && stop > 0 && is_blank(text->bytes[stop - 1])) stop--;
    for (bool is_last = stop == 0; !is_last; count++) {
        while (!delimiter->length && is_blank(text->bytes[start])) start++;
        int64_t end = count == most_splits ? stop : start;
        while (end < stop && !separates(text, end, delimiter)) end++;
        if (count < room) parts[count] = tk_new_string(context, text->bytes + start, end - start);
        is_last = end == stop;
        start = end + delimiter->length;
    }
    return count;
}

/* Case. A character is handled as its UTF-8 bytes read as one big-endian number, so nothing needs decoding. */

static uint32_t next_character(const string_record *text, int64_t *at) {
    uint32_t character = text->bytes[(*at)++];
    int following = character >= 0xF0 ? 3 : character >= 0xE0 ? 2 : character >= 0xC0;
    for (; following && *at < text->length && (text->bytes[*at] & 0xC0) == 0x80; following--)
        character = character << 8 | text->bytes[(*at)++];
    return character;
}

static uint32_t translate_character(uint32_t character, const uint32_t (*pairs)[2], int64_t count) {
    for (; count > 1; count -= count / 2)
        if (pairs[count / 2][0] <= character) pairs += count / 2;
    return pairs[0][0] == character ? pairs[0][1] : character;
}

int64_t tk_string_translate(tk_context *context, int64_t string, const uint32_t (*pairs)[2], int64_t count) {
    const string_record *text = record_at(string);
    /* No change of case doubles the bytes of a character. */
    string_record *result = new_record(context, 2 * text->length);
    if (!result) return 0;
    result->length = 0;
    for (int64_t at = 0; at < text->length;) {
        uint32_t character = translate_character(next_character(text, &at), pairs, count);
        for (int shift = 24; shift >= 0; shift -= 8)
            if (character >> shift || !shift) result->bytes[result->length++] = (unsigned char)(character >> shift);
    }
    return address_of(result);
}

/* Numbers. */

enum { LONGEST_NUMERAL = 32 };

/* What the host's locale makes snprintf write and strtod expect. */
static char locale_point(void) {
    char half[LONGEST_NUMERAL];
    snprintf(half, sizeof half, "%.1f", 0.5);
    return half[1];
}

int64_t tk_format_integer(tk_context *context, int64_t number, int64_t is_signed) {
    char text[LONGEST_NUMERAL];
    return tk_new_string(context, text, snprintf(text, sizeof text, is_signed ? "%lld" : "%llu", (long long)number));
}

int64_t tk_format_real(tk_context *context, double number) {
    if (number != number) return tk_new_string(context, "NaN", 3);
    if (__builtin_isinf(number)) return number < 0 ? tk_new_string(context, "-INF", 4) : tk_new_string(context, "INF", 3);
    char text[LONGEST_NUMERAL];
    int length = snprintf(text, sizeof text, "%.8g", number);
    char *point = memchr(text, locale_point(), (size_t)length);
    if (point) *point = '.';
    return tk_new_string(context, text, length);
}

int64_t tk_parse_real(tk_context *context, int64_t string, double *number) {
    const string_record *text = record_at(string);
    string_record *copy = new_record(context, text->length + 1);
    if (!copy) return false;
    char *start = memcpy(copy->bytes, text->bytes, (size_t)text->length), *stop = start + text->length, *end;
    char *point = memchr(start, '.', (size_t)text->length);
    if (point) *point = locale_point();
    *stop = '\0';
    *number = strtod(start, &end);
    if (end == start) return false;
    while (is_blank((unsigned char)*end)) end++;
    return end == stop;
}

int64_t tk_parse_integer(tk_context *context, int64_t string, uint64_t *number) {
    const string_record *text = record_at(string);
    double real;
    if (!tk_parse_real(context, string, &real) || !(real >= -0x1p63 && real <= 0x1p64)) return false;
    /* Plain digits are read again, because a double holds only 53 bits of them. */
    uint64_t magnitude = 0;
    for (int64_t at = 0; at < text->length; at++) {
        unsigned char byte = text->bytes[at];
        if (is_blank(byte) || byte == '+' || byte == '-') continue;
        if (byte < '0' || byte > '9') {
            if (real == 0x1p64) return false;
            magnitude = (uint64_t)__builtin_fabs(real);
            break;
        }
        if (__builtin_mul_overflow(magnitude, 10, &magnitude) || __builtin_add_overflow(magnitude, byte - '0', &magnitude))
            return false;
    }
    *number = real < 0 ? -magnitude : magnitude;
    return true;
}
