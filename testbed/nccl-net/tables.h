// The layouts of NCCL's interface for network plugins, as far as the driver calls it. A test of byway-nccl-net
// compares them with NCCL's headers.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define TABLE(version, INIT, LISTEN, CONNECT, SIZE, SEND, RECEIVE)                                                    \
    typedef struct {                                                                                                  \
        const char *name;                                                                                             \
        int(*init) INIT;                                                                                              \
        int (*devices)(int *);                                                                                        \
        int (*getProperties)(int, void *);                                                                            \
        int(*listen) LISTEN;                                                                                          \
        int(*connect) CONNECT;                                                                                        \
        int (*accept)(void *, void **, void **);                                                                      \
        int (*regMr)(void *, void *, size_t, int, void **);                                                           \
        void *regMrDmaBuf;                                                                                            \
        int (*deregMr)(void *, void *);                                                                               \
        int (*isend)(void *, void *, SIZE, int, void *, SEND void **);                                                \
        int (*irecv)(void *, int, void **, SIZE *, int *, void **, RECEIVE void **);                                  \
        void *iflush;                                                                                                 \
        int (*test)(void *, int *, int *);                                                                            \
        int (*closeSend)(void *);                                                                                     \
        int (*closeRecv)(void *);                                                                                     \
        int (*closeListen)(void *);                                                                                   \
        void *unused[3];                                                                                              \
        int (*finalize)(void *); /* From version 11. */                                                               \
    } table_v##version

#define PROFILED void *,
TABLE(8, (void *), (int, void *, void **), (int, void *, void **, void **), int, , );
TABLE(9, (void *), (int, void *, void **), (int, void *, void **, void **), size_t, , );
TABLE(10, (void *, void *), (int, void *, void **), (int, void *, void *, void **, void **), size_t, PROFILED, PROFILED);
TABLE(11, (void **, uint64_t, void *, void *, void *), (void *, int, void *, void **),
      (void *, int, void *, void **, void **), size_t, PROFILED, PROFILED);
typedef table_v11 table_v12;
