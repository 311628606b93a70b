/* Waiting for, and testing, words of the caller's own heap. nvshmem.h includes this. */
#pragma once

/* The forms for several words. `values` is the one value's address with a `step` of 0, or the list with 1. */
#define BYWAY_WAITS_FOR_SEVERAL(name, T, form, Value, values, step)                                                   \
    BYWAY_FUNCTION void nvshmem_##name##_wait_until_all##form(T *ivars, size_t count, const int *status, int cmp, Value value) { \
        for (size_t at = 0; at < count; at++) {                                                                       \
            if (!byway_is_skipped(status, at)) nvshmem_##name##_wait_until(ivars + at, cmp, (values)[at * step]);     \
        }                                                                                                             \
    }                                                                                                                 \
    BYWAY_FUNCTION int nvshmem_##name##_test_all##form(T *ivars, size_t count, const int *status, int cmp, Value value) { \
        for (size_t at = 0; at < count; at++) {                                                                       \
            if (!byway_is_skipped(status, at) && !nvshmem_##name##_test(ivars + at, cmp, (values)[at * step])) return 0; \
        }                                                                                                             \
        return 1;                                                                                                     \
    }                                                                                                                 \
    BYWAY_FUNCTION size_t nvshmem_##name##_test_any##form(T *ivars, size_t count, const int *status, int cmp, Value value) { \
        for (size_t left = count, at = byway_any_below(count); left > 0; left--, at = at + 1 < count ? at + 1 : 0) {  \
            if (!byway_is_skipped(status, at) && nvshmem_##name##_test(ivars + at, cmp, (values)[at * step])) return at; \
        }                                                                                                             \
        return SIZE_MAX;                                                                                              \
    }                                                                                                                 \
    BYWAY_FUNCTION size_t nvshmem_##name##_test_some##form(T *ivars, size_t count, size_t *indices, const int *status, \
                                                           int cmp, Value value) {                                    \
        size_t found = 0;                                                                                             \
        for (size_t at = 0; at < count; at++) {                                                                       \
            if (!byway_is_skipped(status, at) && nvshmem_##name##_test(ivars + at, cmp, (values)[at * step])) {       \
                indices[found++] = at;                                                                                \
            }                                                                                                         \
        }                                                                                                             \
        return found;                                                                                                 \
    }                                                                                                                 \
    BYWAY_FUNCTION size_t nvshmem_##name##_wait_until_any##form(T *ivars, size_t count, const int *status, int cmp, Value value) { \
        for (byway_waiter waiter = {0, 0};; byway_linger(&waiter)) {                                                  \
            size_t at = nvshmem_##name##_test_any##form(ivars, count, status, cmp, value);                            \
            if (at != SIZE_MAX || byway_are_all_skipped(status, count)) return at;                                    \
        }                                                                                                             \
    }                                                                                                                 \
    BYWAY_FUNCTION size_t nvshmem_##name##_wait_until_some##form(T *ivars, size_t count, size_t *indices,             \
                                                                 const int *status, int cmp, Value value) {           \
        for (byway_waiter waiter = {0, 0};; byway_linger(&waiter)) {                                                  \
            size_t found = nvshmem_##name##_test_some##form(ivars, count, indices, status, cmp, value);               \
            if (found != 0 || byway_are_all_skipped(status, count)) return found;                                     \
        }                                                                                                             \
    }

#define BYWAY_WAITS(name, T, kind)                                                                        \
    /* What was put before the word was written can be read once it has compared well. */                 \
    BYWAY_FUNCTION int byway_look_at_##name(T *ivar, int cmp, T value, T *found) {                        \
        *found = (T)byway_load(ivar, sizeof(T), byway_my_pe());                                           \
        int order = *found < value ? BYWAY_LESS : *found == value ? BYWAY_EQUAL : BYWAY_GREATER;          \
        if (!(byway_comparison(cmp) & order)) return 0;                                                   \
        byway_fence();                                                                                    \
        return 1;                                                                                         \
    }                                                                                                     \
    BYWAY_FUNCTION T byway_wait_for_##name(T *ivar, int cmp, T value) {                                   \
        T found;                                                                                          \
        for (byway_waiter waiter = {0, 0}; !byway_look_at_##name(ivar, cmp, value, &found);) byway_linger(&waiter); \
        return found;                                                                                     \
    }                                                                                                     \
    BYWAY_FUNCTION int nvshmem_##name##_test(T *ivar, int cmp, T value) {                                 \
        T found;                                                                                          \
        return byway_look_at_##name(ivar, cmp, value, &found);                                            \
    }                                                                                                     \
    BYWAY_FUNCTION void nvshmem_##name##_wait_until(T *ivar, int cmp, T value) { byway_wait_for_##name(ivar, cmp, value); } \
    BYWAY_WAITS_FOR_SEVERAL(name, T, , T, &value, 0)                                                      \
    BYWAY_WAITS_FOR_SEVERAL(name, T, _vector, T *, value, 1)

BYWAY_FUNCTION int byway_is_skipped(const int *status, size_t at) { return status && status[at]; }

static inline uint64_t byway_next_turn(void) {
    static uint64_t turns;
    return __atomic_fetch_add(&turns, 1, __ATOMIC_RELAXED);
}

/* Where a search begins. It varies, so that repeated calls come to every word that compares well. */
BYWAY_FUNCTION size_t byway_any_below(size_t count) {
    uint64_t turn = BYWAY_EITHER(byway_heap::now(), byway_next_turn());
    return count ? (size_t)(turn * 0x9e3779b97f4a7c15ull >> 32) % count : 0;
}

BYWAY_FUNCTION int byway_are_all_skipped(const int *status, size_t count) {
    size_t at = 0;
    while (at < count && byway_is_skipped(status, at)) at++;
    return at == count;
}

BYWAY_WAIT_TYPES(BYWAY_WAITS)

BYWAY_FUNCTION uint64_t nvshmem_signal_wait_until(uint64_t *word, int cmp, uint64_t value) {
    return byway_wait_for_uint64(word, cmp, value);
}

BYWAY_FUNCTION uint64_t nvshmem_signal_fetch(const uint64_t *word) {
    uint64_t value = byway_load(word, 8, byway_my_pe());
    byway_fence();
    return value;
}
