// What the two halves of the wrapper of libibverbs share.
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#pragma GCC visibility push(hidden)

// A named number: a count that tests read, or a setting that they write. It begins as 0.
atomic_long *number(const char *name);
// Adds to a count, and raises its peak.
void count(const char *name, const char *peak, long change);

void *real_dlsym(void *library, const char *name);
// A function of the real library.
void *real(const char *name);
#define REAL(name) ((__typeof__(&name))real(#name))

bool is_gpu(uint64_t address, size_t len);
// `how` names the setting that says whether this kind of registration works.
struct ibv_mr *register_gpu(const char *how, struct ibv_pd *, uint64_t address, size_t len, int access);
// Returns what is to be freed once the registration has ended.
void *forget_gpu(struct ibv_mr *);
// Does to GPU memory what a request that is about to be posted would.
void touch_gpu(struct ibv_pd *, const struct ibv_send_wr *);

#pragma GCC visibility pop
