// One network behind NCCL's interface, in any version, and connections between ranks that meet in a folder.
#pragma once
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "tables.h"

#define CHECK(condition)                                                                                              \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == 0)

enum { HANDLE_LEN = 128, STEPS = 8, SYSTEM_ERROR = 2, INTERNAL_ERROR = 3, INVALID_USAGE = 5, REMOTE_ERROR = 6 };

extern int rank, ranks, version;
// The functions that are the same in every version.
extern const table_v12 *net;
// From version 11: that of the communicator for which connections are made.
extern void *context;

// Reads RANK and WORLD_SIZE. `library` is a plugin, or after "sockets:OFFSET:" an NCCL with its own network at that
// offset. Returns what `init` does.
int net_open(const char *library, int version, const char *folder);
// From version 11, NCCL calls it again for each communicator.
int net_init(void);
int net_listen(int channel, void *handle, void **listener);
int net_connect(int channel, void *handle, void **comm);
int net_send(void *comm, void *data, size_t len, void **request);
// A watched receive is one of NCCL's protocols LL and LL128.
int net_receive(void *comm, void *data, size_t len, bool is_watched, void **request);
// Tests until it has ended or failed.
int net_wait(void *request, int *len);

// Files in the folder, which appear whole.
void publish(const char *name, int of, const void *bytes, size_t len);
bool is_published(const char *name, int of);
void fetch(const char *name, int of, void *bytes, size_t len);
void barrier(void);

// Makes `count` connections to the rank `to`, and as many from whichever rank connects here. As in NCCL, one thread
// takes turns at all of them. Returns the first error.
int wire_up(int to, int count, void **senders, void **receivers);
double now(void);
