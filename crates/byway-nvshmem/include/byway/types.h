/* The types that NVSHMEM's functions are named after: X(name, type, kind). */
#pragma once

#ifndef BYWAY_HALVES
#define BYWAY_HALVES(X)
#endif

#define BYWAY_BITWISE_ATOMIC_TYPES(X)                                                          \
    X(uint, unsigned int, 'u') X(ulong, unsigned long, 'u') X(ulonglong, unsigned long long, 'u') \
    X(int32, int32_t, 'i') X(int64, int64_t, 'i') X(uint32, uint32_t, 'u') X(uint64, uint64_t, 'u')

#define BYWAY_ATOMIC_TYPES(X)                                                        \
    BYWAY_BITWISE_ATOMIC_TYPES(X) X(int, int, 'i') X(long, long, 'i') X(longlong, long long, 'i') \
    X(size, size_t, 'u') X(ptrdiff, ptrdiff_t, 'i')

#define BYWAY_WAIT_TYPES(X) BYWAY_ATOMIC_TYPES(X) X(short, short, 'i') X(ushort, unsigned short, 'u')

#define BYWAY_INTEGER_TYPES(X)                                                                             \
    BYWAY_WAIT_TYPES(X) X(char, char, ((char)-1 < 0 ? 'i' : 'u')) X(schar, signed char, 'i')               \
    X(uchar, unsigned char, 'u') X(int8, int8_t, 'i') X(int16, int16_t, 'i') X(uint8, uint8_t, 'u') \
    X(uint16, uint16_t, 'u')

#define BYWAY_FLOAT_TYPES(X) X(float, float, 'f') X(double, double, 'f')
#define BYWAY_TYPES(X) BYWAY_INTEGER_TYPES(X) BYWAY_FLOAT_TYPES(X) BYWAY_HALVES(X)

/* The untyped forms: X(suffix, bytes in an element). */
#define BYWAY_SIZES(X) X(mem, 1) X(8, 1) X(16, 2) X(32, 4) X(64, 8) X(128, 16)
