/* Checks a run's inputs against the signature, so that generated code can trust them. */
#include "runtime.h"

static const char *dtype_name(int32_t dtype) {
    static const char names[][16] = {
        "", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16", "float64",
        "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2",
        "float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2", "float6_e2m3fn",
        "float6_e3m2fn"};
    return dtype > 0 && (size_t)dtype < sizeof names / sizeof *names ? names[dtype] : "unknown";
}

typedef struct {
    char text[400];
} shape_text;

/* With `names`, the shape is a declared one, whose negative sizes stand for them. */
static shape_text format_shape(const int64_t *shape, int32_t rank, const char *const *names) {
    enum { LONGEST_AXIS = 80 };
    shape_text result = {""};
    char *end = result.text;
    for (int32_t axis = 0; axis < rank && end < result.text + sizeof result.text - LONGEST_AXIS; axis++) {
        const char *comma = axis ? ", " : "";
        if (!names || shape[axis] >= 0)
            end += snprintf(end, LONGEST_AXIS, "%s%lld", comma, (long long)shape[axis]);
        else
            end += snprintf(end, LONGEST_AXIS, "%s%.64s", comma,
                            shape[axis] == TK_ANY_SIZE ? "?" : names[TK_FIRST_NAMED_SIZE - shape[axis]]);
    }
    return result;
}

#define REFUSE(format, ...) \
    (tk_report(context, TENSORKILN_INVALID_ARGUMENT, "input '%s' " format, port->name, ##__VA_ARGS__), false)

static bool check_input(tk_context *context, const tk_port *port, const tensorkiln_tensor *input) {
    const char *const *names = context->model->size_names;
    if (input->dtype != port->dtype)
        return REFUSE("has type %s, but the model takes %s", dtype_name(input->dtype), dtype_name(port->dtype));
    if (input->rank != port->rank)
        return REFUSE("has rank %d, but the model takes rank %d: [%s]", input->rank, port->rank,
                      format_shape(port->shape, port->rank, names).text);
    if (port->rank > 0 && !input->shape) return REFUSE("has a null shape");
    int64_t elements = 1;
    for (int32_t axis = 0; axis < port->rank; axis++) {
        int64_t size = input->shape[axis], declared = port->shape[axis];
        if (size < 0 || (declared >= 0 && size != declared))
            return REFUSE("has shape [%s], but the model takes [%s]", format_shape(input->shape, port->rank, NULL).text,
                          format_shape(port->shape, port->rank, names).text);
        if (__builtin_mul_overflow(elements, size, &elements)) return REFUSE("has more than 2^63 elements");
    }
    return elements == 0 || input->data || REFUSE("has null data");
}

#undef REFUSE

bool tk_check_inputs(tk_context *context) {
    for (int32_t index = 0; index < context->model->input_count; index++)
        if (!check_input(context, &context->model->inputs[index], &context->inputs[index])) return false;
    return true;
}
