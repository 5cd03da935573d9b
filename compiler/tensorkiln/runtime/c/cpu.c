/* Checks that this CPU has the features that the code was compiled for. targets/cpu_features.py numbers the words. */
#include "runtime.h"

enum { CAPABILITY_WORDS = 8 };

#if defined(__x86_64__)
#include <cpuid.h>

static void read_capabilities(uint32_t words[CAPABILITY_WORDS]) {
    uint32_t unused, saved_state = 0;
    __get_cpuid(1, &unused, &unused, &words[0], &words[1]);
    __get_cpuid_count(7, 0, &unused, &words[2], &words[3], &words[4]);
    __get_cpuid_count(7, 1, &words[5], &unused, &unused, &words[6]);
    __get_cpuid(0x80000001, &unused, &unused, &words[7], &unused);
    /* Wide registers are usable only if the operating system saves them. */
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };
    if (words[0] & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(unused) : "c"(0));
    if ((saved_state & YMM_STATE) != YMM_STATE) words[0] &= ~bit_AVX;
    if ((saved_state & ZMM_STATE) != ZMM_STATE) words[2] &= ~bit_AVX512F;
}

#elif defined(__linux__)
#include <sys/auxv.h>

static void read_capabilities(uint32_t words[CAPABILITY_WORDS]) {
    words[0] = (uint32_t)getauxval(AT_HWCAP);
    words[1] = (uint32_t)getauxval(AT_HWCAP2);
}

#elif defined(__APPLE__)
#include <sys/sysctl.h>

static uint32_t has_feature(const char *name) {
    int32_t value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}

static void read_capabilities(uint32_t words[CAPABILITY_WORDS]) {
    words[0] = UINT32_MAX; /* every Apple CPU has what we use of the first word */
    words[1] = has_feature("hw.optional.arm.FEAT_I8MM") << 13 | has_feature("hw.optional.arm.FEAT_BF16") << 14;
}

#else

/* A WebAssembly engine refuses a module whose instructions it lacks. */
static void read_capabilities(uint32_t words[CAPABILITY_WORDS]) { words[0] = UINT32_MAX; }

#endif

bool tk_check_cpu(tk_context *context) {
    uint32_t words[CAPABILITY_WORDS] = {0};
    read_capabilities(words);
    char missing[512] = "";
    size_t length = 0;
    for (int32_t index = 0; index < context->model->feature_count && length < sizeof missing; index++) {
        const tk_feature *feature = &context->model->features[index];
        if (!(words[feature->word] >> feature->bit & 1))
            length += (size_t)snprintf(missing + length, sizeof missing - length, length ? ", %s" : "%s", feature->name);
    }
    if (length)
        tk_report(context, TENSORKILN_UNSUPPORTED_CPU,
                  "the model was compiled for the CPU '%s', and this CPU lacks %s: compile it again with a "
                  "--target-cpu that this machine has",
                  context->model->cpu, missing);
    return length == 0;
}
