/* Regular expressions. maths/patterns/ makes the automaton, which reads a text from its end. */
#include "runtime.h"

enum { EDGE, TRAILING_BYTE, OTHER_BYTE, KINDS = 5, KIND_BITS = 3, KIND_MASK = 7 };
/* A byte's code is its symbol and its kind. */
enum { STRAY_CODE = OTHER_BYTE, TRAILING_CODE = 1 << KIND_BITS | TRAILING_BYTE };
enum { ACCEPTING_STATE = 1, NO_MATCH = -1, NOT_UTF8 = -1, CUTS_A_CHARACTER = -2, CYCLES_PER_VISIT = 10 };

typedef struct {
    uint32_t contexts, forks[2], first_symbol, symbol_count, row, base;
} pattern_state;

/* A match under way, and where it ends. */
typedef struct {
    int64_t end;
    uint32_t state;
} pattern_thread;

typedef struct {
    tk_context *context;
    const pattern_state *states;
    const uint32_t *range_starts, *range_codes, *entries, *moves;
    uint32_t range_count, pattern_count;
    /* For each state. */
    int64_t *visited_at, steps;
    pattern_thread *threads, *next_threads;
    uint32_t *forks;
    /* For each byte of the text. */
    const unsigned char *bytes;
    int64_t *longest;
    uint32_t *codes;
    /* The tokens so far. */
    int64_t shortest, count, *tokens;
    bool cuts_a_character;
} matcher;

/* The caller frees `visited_at`, which holds all the working memory. */
static bool open_matcher(matcher *self, tk_context *context, const uint32_t *table,
                         const tensorkiln_string *const *strings, int64_t count) {
    size_t states = table[0], places = 1;
    for (int64_t at = 0; at < count; at++)
        if ((size_t)strings[at]->length >= places) places = (size_t)strings[at]->length + 1;
    *self = (matcher){context, (const pattern_state *)(table + 3), .range_count = table[1], .pattern_count = table[2]};
    self->range_starts = (const uint32_t *)(self->states + states);
    self->range_codes = self->range_starts + self->range_count;
    self->entries = self->range_codes + self->range_count;
    self->moves = self->entries + self->pattern_count * KINDS;
    uint64_t size = (uint64_t)(states + 1) * (12 + 2 * sizeof(pattern_thread)) + (uint64_t)places * 12;
    self->visited_at = size < PTRDIFF_MAX ? malloc((size_t)size) : NULL;
    if (!self->visited_at) {
        tk_report(context, TENSORKILN_OUT_OF_MEMORY, "cannot allocate %llu bytes to match a pattern",
                  (unsigned long long)size);
        return false;
    }
    memset(self->visited_at, 0, states * sizeof(int64_t));
    self->longest = self->visited_at + states;
    self->threads = (pattern_thread *)(self->longest + places);
    self->next_threads = self->threads + states + 1;
    self->forks = (uint32_t *)(self->next_threads + states + 1);
    self->codes = self->forks + states;
    return true;
}

/* The number of bytes in the character at `bytes`, which is not ASCII, or 0 if it is not UTF-8. */
static int decode_character(const unsigned char *bytes, int64_t room, uint32_t *character) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = bytes[0] >= 0xF8 ? 0 : bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : bytes[0] >= 0xC0 ? 2 : 0;
    if (!length || length > room) return 0;
    uint32_t code = bytes[0] & 0x7Fu >> length;
    for (int at = 1; at < length; at++) {
        if ((bytes[at] & 0xC0) != 0x80) return 0;
        code = code << 6 | (bytes[at] & 0x3Fu);
    }
    *character = code;
    return code < least[length] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF) ? 0 : length;
}

/* Gives each byte its code, and says whether the text is UTF-8. */
static bool read_text(matcher *self, const tensorkiln_string *text) {
    const unsigned char *bytes = self->bytes = (const unsigned char *)(text + 1);
    bool is_valid = true;
    for (int64_t at = 0; at < text->length; at++) {
        uint32_t character, range = bytes[at];
        int length = range < 0x80 ? 1 : decode_character(bytes + at, text->length - at, &character);
        if (length > 1) {
            range = 0;
            for (uint32_t count = self->range_count; count > 1; count -= count / 2)
                if (self->range_starts[range + count / 2] <= character) range += count / 2;
        }
        self->codes[at] = length ? self->range_codes[range] : STRAY_CODE;
        is_valid &= length > 0;
        while (--length > 0) self->codes[++at] = TRAILING_CODE;
    }
    return is_valid;
}

/* Says whether the pattern matches all of [start, stop]. If it `searches`, it also notes in `longest` where the longest
 * match from each position ends. Threads are in order of their ends, so the first to reach a state is the one to keep. */
static bool scan_text(matcher *self, uint32_t pattern, int64_t start, int64_t stop, bool searches) {
    pattern_thread *threads = self->threads, *next = self->next_threads;
    const pattern_state *states = self->states;
    int64_t *visited_at = self->visited_at;
    size_t count = 0;
    uint32_t after = EDGE;
    for (int64_t at = stop;; at--) {
        uint32_t code = at > start ? self->codes[at - 1] : EDGE, before = code & KIND_MASK;
        uint32_t context = 1u << (before * KINDS + after);
        int64_t step = ++self->steps, longest = NO_MATCH;
        int64_t visits = 0;
        size_t moved = 0;
        if (searches || at == stop) threads[count++] = (pattern_thread){at, self->entries[pattern * KINDS + after]};
        for (const pattern_thread *thread = threads; thread < threads + count; thread++) {
            size_t waiting = 0;
            for (uint32_t number = thread->state; number; visits++) {
                const pattern_state *state = states + number;
                uint32_t fork = 0, column = (code >> KIND_BITS) - state->first_symbol;
                if (visited_at[number] != step) {
                    visited_at[number] = step;
                    if (number == ACCEPTING_STATE) longest = thread->end;
                    uint32_t move = column < state->symbol_count ? self->moves[state->row + column] : 0;
                    if (move) next[moved++] = (pattern_thread){thread->end, state->base + move};
                    if (state->contexts & context) {
                        fork = state->forks[0];
                        if (state->forks[1]) self->forks[waiting++] = state->forks[1];
                    }
                }
                number = fork ? fork : waiting ? self->forks[--waiting] : 0;
            }
        }
        if (searches) self->longest[at] = longest;
        tk_spend(self->context, visits * CYCLES_PER_VISIT);
        if (at == start) return longest == stop;
        if ((!searches && !moved) || self->context->status) return false;
        pattern_thread *spent = threads;
        threads = next, next = spent, count = moved, after = before;
    }
}

void tk_match_fully(tk_context *context, const uint32_t *table, const tensorkiln_string *const *strings, int64_t count,
                    bool *matches) {
    matcher self;
    if (!open_matcher(&self, context, table, strings, count)) return;
    for (int64_t at = 0; at < count; at++) {
        read_text(&self, strings[at]);
        matches[at] = scan_text(&self, 0, 0, strings[at]->length, false);
    }
    free(self.visited_at);
}

/* Tokens. */

static int64_t after_character(const matcher *self, int64_t at, int64_t stop) {
    do at++;
    while (at < stop && self->codes[at] == TRAILING_CODE);
    return at;
}

static bool is_long_enough(const matcher *self, int64_t start, int64_t stop) {
    int64_t missing = self->shortest;
    if (stop - start < missing) return false;
    for (; missing && start < stop; missing--) start = after_character(self, start, stop);
    return !missing;
}

/* Where the first match from `at` on starts, or past `stop`. */
static int64_t next_match(matcher *self, int64_t at, int64_t stop) {
    while (at <= stop && self->longest[at] == NO_MATCH) at = after_character(self, at, stop);
    if (at <= stop && self->longest[at] < stop && self->codes[self->longest[at]] == TRAILING_CODE)
        self->cuts_a_character = true;
    return at;
}

static void add_token(matcher *self, int64_t start, int64_t stop) {
    if (self->tokens) self->tokens[self->count] = tk_new_string(self->context, self->bytes + start, stop - start);
    self->count++;
}

static void add_matches(matcher *self, int64_t stop) {
    scan_text(self, 0, 0, stop, true);
    for (int64_t at = 0; !self->context->status && (at = next_match(self, at, stop)) < stop;) {
        bool is_token = is_long_enough(self, at, self->longest[at]);
        if (is_token) add_token(self, at, self->longest[at]);
        at = is_token ? self->longest[at] : after_character(self, at, stop);
    }
}

/* Each piece is a whole text to the next separator. As in ONNX Runtime, an empty match takes a character with it. */
static void add_pieces(matcher *self, uint32_t separator, int64_t start, int64_t stop) {
    if (!is_long_enough(self, start, stop)) return;
    if (separator == self->pattern_count) {
        add_token(self, start, stop);
        return;
    }
    scan_text(self, separator, start, stop, true);
    while (start < stop && !self->context->status) {
        int64_t at = next_match(self, start, stop), end = at < stop ? self->longest[at] : stop;
        add_pieces(self, separator + 1, start, at < stop ? at : stop);
        start = end > at ? end : after_character(self, at, stop);
    }
}

void tk_find_tokens(tk_context *context, const uint32_t *table, int64_t are_separators, int64_t shortest,
                    const tensorkiln_string *const *strings, int64_t count, int64_t *counts, int64_t *tokens,
                    int64_t stride) {
    matcher self;
    if (!open_matcher(&self, context, table, strings, count)) return;
    self.shortest = shortest;
    for (int64_t at = 0; at < count; at++) {
        self.count = 0, self.tokens = stride ? tokens + at * stride : NULL, self.cuts_a_character = false;
        if (!read_text(&self, strings[at])) self.count = NOT_UTF8;
        else if (are_separators) add_pieces(&self, 0, 0, strings[at]->length);
        else add_matches(&self, strings[at]->length);
        counts[at] = self.cuts_a_character ? CUTS_A_CHARACTER : self.count;
    }
    free(self.visited_at);
}
