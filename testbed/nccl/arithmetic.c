// Every data type with every operator, on values for which all of them are exact with 1, 2 or 4 ranks.

#include <math.h>

#include "scenes.h"

enum { COUNT = 1003, ON_THE_HOST = ncclNumOps, ON_THE_GPU, OPERATORS };

typedef struct {
    ncclDataType_t code;
    int bytes;
    bool is_signed;
    // Of a float.
    int exponent_bits;
} Type;

static const Type TYPES[ncclNumTypes] = {
    {ncclInt8, 1, true, 0},     {ncclUint8, 1, false, 0},     {ncclInt32, 4, true, 0},
    {ncclUint32, 4, false, 0},  {ncclInt64, 8, true, 0},      {ncclUint64, 8, false, 0},
    {ncclFloat16, 2, true, 5},  {ncclFloat32, 4, true, 8},    {ncclFloat64, 8, true, 11},
    {ncclBfloat16, 2, true, 8}, {ncclFloat8e4m3, 1, true, 4}, {ncclFloat8e5m2, 1, true, 5},
};

static uint64_t bits_of(const Type *type, double value) {
    if (!type->exponent_bits || value == 0) return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    int exponent, mantissa_bits = 8 * type->bytes - 1 - type->exponent_bits;
    uint64_t mantissa = ldexp(2 * frexp(fabs(value), &exponent) - 1, mantissa_bits);
    uint64_t biased = exponent + (1 << (type->exponent_bits - 1)) - 2;
    return (uint64_t)(value < 0) << (8 * type->bytes - 1) | biased << mantissa_bits | mantissa;
}

static double operand(const Type *type, int op, int rank, int at) {
    int digit = (at >> 2 * rank) % 4 % 3;
    if (op >= ncclNumOps) return digit % 2;
    // The top bit tells a signed type from an unsigned one.
    if ((op == ncclMax || op == ncclMin) && digit == 0) return type->is_signed ? -1 : ldexp(1, 8 * type->bytes - 1);
    return digit;
}

static double scalar(int rank) { return 2 - rank % 2; }

static double expected(const Type *type, int op, int at) {
    double result = 0;
    for (int rank = 0; rank < size; rank++) {
        double next = operand(type, op, rank, at) * (op >= ncclNumOps ? scalar(rank) : 1);
        if (rank == 0) result = next;
        else if (op == ncclProd) result *= next;
        else if (op == ncclMax) result = fmax(result, next);
        else if (op == ncclMin) result = fmin(result, next);
        else result += next;
    }
    return op == ncclAvg ? result / size : result;
}

static void reduce(const Rank *it, const Type *type, int op) {
    ncclRedOp_t made = op;
    uint64_t bits = bits_of(type, scalar(it->rank));
    if (op == ON_THE_HOST) NCCL(ncclRedOpCreatePreMulSum(&made, &bits, type->code, ncclScalarHostImmediate, it->comm));
    // It is put there by the stream, after the operator has been made.
    char *place = it->input + 8 * COUNT + 8 + type->bytes;
    if (op == ON_THE_GPU) NCCL(ncclRedOpCreatePreMulSum(&made, place, type->code, ncclScalarDevice, it->comm));
    CUDA(cuMemcpyAsync((CUdeviceptr)place, (CUdeviceptr)(it->input + 8 * COUNT), type->bytes, it->stream));
    NCCL(ncclAllReduce(it->input, it->output, COUNT, type->code, made, it->comm, it->stream));
    if (op >= ncclNumOps) NCCL(ncclRedOpDestroy(made, it->comm));
}

void arithmetic(void) {
    join();
    for (const Type *type = TYPES; type < TYPES + LENGTH(TYPES); type++)
        for (int op = 0; op < OPERATORS; op++) {
            char bytes[8 * COUNT + 24] = {0};
            EACH(it) {
                for (int at = 0; at < COUNT; at++)
                    memcpy(bytes + at * type->bytes, &(uint64_t){bits_of(type, operand(type, op, it->rank, at))}, 8);
                memcpy(bytes + 8 * COUNT, &(uint64_t){bits_of(type, scalar(it->rank))}, 8);
                copy(it, it->input, bytes, sizeof bytes);
            }
            NCCL(ncclGroupStart());
            EACH(it) reduce(it, type, op);
            NCCL(ncclGroupEnd());
            EACH(it) {
                copy(it, bytes, it->output, COUNT * type->bytes);
                for (int at = 0; at < COUNT; at++) {
                    uint64_t bits = bits_of(type, expected(type, op, at));
                    bool is_right = memcmp(bytes + at * type->bytes, &bits, type->bytes) == 0;
                    if (!is_right) fprintf(stderr, "type %d, operator %d, at %d\n", type->code, op, at);
                    CHECK(is_right);
                }
            }
        }
    leave();
}
