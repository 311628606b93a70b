// In place of `heap_gpu.cuh`. Its includer has the `standin_` functions, `running` and `end_kernel`.
// It also has `StandinBlock`, and `let_others_run`, which says whether this thread is the one to pause.

#define BYWAY_DEVICE inline
#define BYWAY_SLOW inline

namespace byway_heap {

typedef unsigned int u32;
typedef unsigned long long u64;

struct alignas(16) Packet {
    u64 low, high;
};

inline void *reach(u64 address, u64 len) {
    let_others_run();
    void *place = standin_reach(running, address, len);
    if (!place) end_kernel();
    return place;
}

inline void fence() { let_others_run(), standin_fence(running); }
inline void doze(u32) { let_others_run() ? standin_doze(running) : (void)0; }
inline void trap() { reach(0, 1); }

inline u64 now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

template <class T> T fresh(const T *from) {
    if ((u64)from % sizeof(T)) trap();
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return *from;
}

// An atomic that a card could not be trusted with is a fault.
template <class T> T *exclusive(u64 word) {
    if (word % sizeof(T) || !standin_is_atomic(running, word)) trap();
    return (T *)reach(word, sizeof(T));
}

template <class T> T fetch_swap(u64 word, T value) { return __atomic_exchange_n(exclusive<T>(word), value, __ATOMIC_SEQ_CST); }
template <class T> T fetch_add(u64 word, T value) { return __atomic_fetch_add(exclusive<T>(word), value, __ATOMIC_SEQ_CST); }
template <class T> T fetch_and(u64 word, T value) { return __atomic_fetch_and(exclusive<T>(word), value, __ATOMIC_SEQ_CST); }
template <class T> T fetch_or(u64 word, T value) { return __atomic_fetch_or(exclusive<T>(word), value, __ATOMIC_SEQ_CST); }
template <class T> T fetch_xor(u64 word, T value) { return __atomic_fetch_xor(exclusive<T>(word), value, __ATOMIC_SEQ_CST); }
template <class T> T compare_swap(u64 word, T expected, T value) {
    return __sync_val_compare_and_swap(exclusive<T>(word), expected, value);
}

struct Thread {
    static u32 index() { return 0; }
    static u32 count() { return 1; }
    static void meet() {}
    static u32 share(u32 value, u32) { return value; }
};
typedef StandinBlock Block;
typedef Block Warp;

} // namespace byway_heap
