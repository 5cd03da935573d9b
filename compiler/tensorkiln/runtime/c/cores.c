/* How many threads a context uses by default. */
#include "runtime.h"

#if defined(__linux__)
#include <sched.h>

/* Reads up to two numbers from the start of a file, and returns how many it found. */
static int read_numbers(const char *path, long *first, long *second) {
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    int found = fscanf(file, "%ld %ld", first, second);
    fclose(file);
    return found;
}

/* Two hardware threads of a core share its vector units, and threads beyond a container's quota get it throttled. */
int64_t tk_available_cores(void) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return 1;
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char path[96];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        long first_sibling = cpu, unused;
        read_numbers(path, &first_sibling, &unused);
        CPU_SET(first_sibling, &cores);
    }
    int64_t count = CPU_COUNT(&cores);
    long quota, period;
    if (read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period) == 2 && quota > 0 && quota < count * period)
        return (quota + period - 1) / period;
    return count;
}

#elif defined(__APPLE__)
#include <sys/sysctl.h>

int64_t tk_available_cores(void) {
    int32_t performance_cores = 1;
    size_t size = sizeof performance_cores;
    sysctlbyname("hw.perflevel0.physicalcpu", &performance_cores, &size, NULL, 0);
    return performance_cores;
}

#else

int64_t tk_available_cores(void) { return 1; }

#endif
