/* Failures and their messages. */
#include "runtime.h"

#include <stdarg.h>

static bool is_first_failure(tk_context *context, int32_t status) {
    int32_t expected = TENSORKILN_OK;
    return atomic_compare_exchange_strong(&context->status, &expected, status);
}

void tk_report(tk_context *context, int32_t status, const char *format, ...) {
    if (!is_first_failure(context, status)) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context->error, sizeof context->error, format, arguments);
    va_end(arguments);
}

void tk_fail(tk_context *context, const char *message, const int64_t *values) {
    if (!is_first_failure(context, TENSORKILN_RUN_FAILED)) return;
    enum { LONGEST_NUMBER = sizeof "-9223372036854775808" };
    char *end = context->error;
    for (; *message && end < context->error + sizeof context->error - LONGEST_NUMBER; message++) {
        if (*message == '\x01')
            end += snprintf(end, LONGEST_NUMBER, "%lld", (long long)*values++);
        else
            *end++ = *message;
    }
    *end = '\0';
}

const char *tk_error(const tk_context *context) { return context ? context->error : "out of memory"; }
