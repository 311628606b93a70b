// What `main.c` can run. Each begins without a communicator.
#pragma once

#include "rig.h"

// moving.c
void collectives(void), messages(void), graphs(void);
// arithmetic.c
void arithmetic(void);
// starts.c
void starts(void), without_blocking(void), splits(void), pairs_of_communicators(void), endings(void);
// growth.c
void growths(void), growths_by_one(void), growths_without_blocking(void);
// features.c
void symmetric_memory(void), simulation(void), suspension(void), parameters(void), limits_on_blocks(void);
void first_use(void), first_uses_in_a_group(void);
// launches.c
void a_long_group(void);
// errors.c
void bad_calls(void), disagreement(void);
// losses.c
void a_death(void), a_stop(void), absences(void);

// A counter of the stand-in driver, or 0 on a card.
uint64_t counter(const char *name);
