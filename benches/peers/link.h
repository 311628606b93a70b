// What the benchmark needs from a library under test: two ranks and tagged messages.
// Any failure ends the process.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MAX_WINDOW = 64 };

// Starts the other rank, unless a launcher did, and returns this rank's number.
int link_start(void);
// Initialises the library. The rank is pinned by now, and has its GPU context if it needs one.
void link_open(void);
// Shuts the library down. False if the other rank is known to have failed.
bool link_close(void);

void link_send(const void *data, size_t len, int tag);
void link_recv(void *into, size_t len, int tag);

// Non-blocking forms. `slot` is below MAX_WINDOW; link_wait_all finishes slots 0 to count - 1.
void link_isend(int slot, const void *data, size_t len, int tag);
void link_irecv(int slot, void *into, size_t len, int tag);
void link_wait_all(int count);
