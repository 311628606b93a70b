#include "gpu.h"

#include <dlfcn.h>

#include "util.h"

enum { STREAM_NON_BLOCKING = 1 };

static void *library;

static void *symbol(const char *name) {
    void *found = dlsym(library, name);
    if (!found) die("libcuda.so.1 has no %s", name);
    return found;
}

// `types` is the parameter list. A device address is pointer-sized, and is declared as a pointer.
#define CALL(name, types, ...)                                  \
    do {                                                        \
        int code = ((int(*) types)symbol(#name))(__VA_ARGS__);  \
        if (code) die(#name " returned %d", code);              \
    } while (0)

void gpu_open(int rank) {
    if (!(library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL))) die("%s", dlerror());
    int count, device;
    void *context;
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGetCount, (int *), &count);
    if (count == 0) die("there is no GPU");
    CALL(cuDeviceGet, (int *, int), &device, rank % count);
    CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
    CALL(cuCtxSetCurrent, (void *), context);
}

void *gpu_alloc(size_t len, bool pool) {
    void *memory;
    if (pool)
        CALL(cuMemAllocAsync, (void **, size_t, void *), &memory, len, NULL);
    else
        CALL(cuMemAlloc_v2, (void **, size_t), &memory, len);
    gpu_synchronize();
    return memory;
}

void gpu_free(void *memory) { CALL(cuMemFree_v2, (void *), memory); }

void *gpu_alloc_pinned(size_t len) {
    void *memory;
    CALL(cuMemHostAlloc, (void **, size_t, unsigned), &memory, len, 0);
    return memory;
}

void *gpu_stream(void) {
    void *stream;
    CALL(cuStreamCreate, (void **, unsigned), &stream, STREAM_NON_BLOCKING);
    return stream;
}

void gpu_start_copy(void *to, const void *from, size_t len, void *stream) {
    CALL(cuMemcpyAsync, (void *, const void *, size_t, void *), to, from, len, stream);
}

void gpu_synchronize(void) { CALL(cuCtxSynchronize, (void)); }
